global:
  scrape_interval: 10s
  evaluation_interval: 30s

rule_files: [alerts.yml]

# A job is a deployment. Docker's DNS answers a service's name with the address of every replica.
scrape_configs:
  - job_name: collstream
    dns_sd_configs:
      - {names: [devices, iusds, trainer], type: A, port: 9464, refresh_interval: 10s}
    relabel_configs:
      - {source_labels: [__meta_dns_name], target_label: service}

  - job_name: collstream-demo
    dns_sd_configs:
      - {names: [demo-worker], type: A, port: 9464, refresh_interval: 30s}
    relabel_configs:
      - {source_labels: [__meta_dns_name], target_label: service}

  - job_name: collstream-trial
    dns_sd_configs:
      - {names: [trial], type: A, port: 9464, refresh_interval: 30s}
    relabel_configs:
      - {source_labels: [__meta_dns_name], target_label: service}
