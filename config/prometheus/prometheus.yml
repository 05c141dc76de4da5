# For docker-compose.yml.
global:
  scrape_interval: 5s
  evaluation_interval: 5s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: weir
    # Weir's series name the instance of the fleet that they describe. Without this, Prometheus would
    # rename that label to exported_instance.
    honor_labels: true
    static_configs:
      - targets: ["weir:8470"]
