apiVersion: dns.example.dev/v1
kind: Server
metadata:
  name: main
spec:
  domain: example.dev
