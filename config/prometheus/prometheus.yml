# The Prometheus configuration that docker-compose.yml uses.
global:
  scrape_interval: 5s
  evaluation_interval: 5s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: weir
    static_configs:
      - targets: ["weir:8470"]
