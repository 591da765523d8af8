# Make the token with `gpulane token create --role read --name prometheus`.
rule_files:
  - alerts.yml

scrape_configs:
  - job_name: gpulane
    scrape_interval: 30s
    scheme: https
    authorization:
      credentials_file: /etc/prometheus/gpulane.token
    static_configs:
      # Each server by itself, not their load balancer.
      - targets: ["gpus.example.com:7480"]
