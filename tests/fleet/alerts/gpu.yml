rule_files: [../../../deploy/prometheus/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'highwater_gpu_up{uuid="GPU-lost",instance="n1"}', values: 1x4 0x15}
      - {series: 'highwater_capacity_bytes{uuid="GPU-lost",device="cuda:0",run="gpt",rank="5",trainer="a",instance="n1"}', values: 8e10x4 stale}

      - {series: 'highwater_gpu_up{uuid="GPU-slow-once",instance="n1"}', values: 1x4 0 1x14}
      - {series: 'highwater_gpu_up{uuid="GPU-exporter-restarts",instance="n2"}', values: 1x4 stale _x5 1x9}
      - {series: 'highwater_scrape_collector_success{collector="gpu",instance="n2"}', values: 1x4 stale _x5 1x9}

      - {series: 'highwater_gpu_up{uuid="GPU-lost-in-a-reboot",instance="n3"}', values: 1x9 stale}
      - {series: 'highwater_gpu_up{uuid="MIG-gone-with-it",instance="n3"}', values: 1x9 stale}
      - {series: 'highwater_gpu_up{uuid="GPU-beside-it",instance="n3"}', values: 1x9 stale 1x9}
      - {series: 'highwater_scrape_collector_success{collector="gpu",instance="n3"}', values: 1x9 stale 0x9}

      - {series: 'highwater_gpu_up{uuid="GPU-taken-out",instance="n4"}', values: 1x9 stale}
      - {series: 'highwater_scrape_collector_success{collector="gpu",instance="n4"}', values: 1x9 stale 1x9}
    alert_rule_test:
      - eval_time: 7m
        alertname: HighwaterGpuNotAnswering
        exp_alerts:
          - exp_labels: {severity: critical, uuid: GPU-lost, instance: n1}
            exp_annotations:
              summary: GPU-lost on n1 is not answering, used by run gpt rank 5
              description: NVML fails or hangs for it. Check `nvidia-smi`, and the kernel log for Xid errors.
    promql_expr_test:
      - eval_time: 20m
        expr: group by (alertname, uuid) (count_over_time(ALERTS{alertstate="firing"}[1d]))
        exp_samples:
          - {labels: '{alertname="HighwaterGpuNotAnswering",uuid="GPU-lost"}', value: 1}
          - {labels: '{alertname="HighwaterGpuNotAnswering",uuid="GPU-lost-in-a-reboot"}', value: 1}

  - name: a pause of NVML that nobody ends
    interval: 1m
    input_series:
      - {series: 'highwater_nvml_paused{instance="n1"}', values: 1x70}
      - {series: 'highwater_nvml_paused{instance="n2"}', values: 1x40 stale}
    promql_expr_test:
      - eval_time: 70m
        expr: group by (alertname, instance) (count_over_time(ALERTS{alertstate="firing"}[1d]))
        exp_samples:
          - {labels: '{alertname="HighwaterNvmlLeftPaused",instance="n1"}', value: 1}
