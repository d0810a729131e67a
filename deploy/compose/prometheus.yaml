global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files: [alerts.yaml]
scrape_configs:
  - job_name: oarlock
    dns_sd_configs:  # a service's name gives the address of each of its containers
      - {names: [watcher, worker, web], type: A, port: 8080, refresh_interval: 15s}
