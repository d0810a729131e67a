# Set OARLOCK_NAME, OARLOCK_REDIS and KUBECONFIG, in the environment or in .env; then: honcho start -c worker=2
watcher: oarlock watcher
worker: oarlock worker examples/hello/operator.py
