# A whole configuration. To use one that you have, copy the job and the rule file into it.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: outrigger
    file_sd_configs:
      - files: [targets.yml]
