rule_files: [../../../deploy/prometheus/alerts.yml]
tests:
  - name: steps that fail and are skipped
    interval: 1m
    input_series:
      # Every step runs out of memory from minute 10 on.
      - {series: 'highwater_status_timestamp_seconds{run="skips",rank="0",trainer="a"}', values: 0+60x60}
      - {series: 'highwater_world_size{run="skips",rank="0",trainer="a"}', values: 1x60}
      - {series: 'highwater_last_step_duration_seconds{run="skips",rank="0",trainer="a"}', values: 2x60}
      - {series: 'highwater_last_activity_timestamp_seconds{run="skips",rank="0",trainer="a"}', values: 0+60x60}
      - {series: 'highwater_last_step_timestamp_seconds{run="skips",rank="0",trainer="a"}', values: 0+60x10 600x49}
      - {series: 'highwater_steps_total{run="skips",rank="0",trainer="a"}', values: 0+30x10 300x49}
      - {series: 'highwater_oom_total{run="skips",rank="0",trainer="a",device="cuda:0"}', values: 0x10 30+30x49}
      - {series: 'highwater_last_oom_timestamp_seconds{run="skips",rank="0",trainer="a",device="cuda:0",scope="head",phase="forward"}', values: _x11 660+60x49}
      - {series: 'highwater_finding_bytes{run="skips",rank="0",trainer="a",device="cuda:0",kind="activations",scope="blocks.*",phase="forward"}', values: 2147483648x60}
      - {series: 'highwater_fault_bytes{run="skips",rank="0",trainer="a",device="cuda:0",kind="activations"}', values: 2147483648x60}

      # Every step fails with some other error, from the first on.
      - {series: 'highwater_steps_total{run="never stepped",rank="0",trainer="b"}', values: 0x60}
      - {series: 'highwater_failed_steps_total{run="never stepped",rank="0",trainer="b"}', values: 0+30x60}

      # The steps finish, but none reaches the optimizer.
      - {series: 'highwater_steps_total{run="catches inside",rank="0",trainer="c"}', values: 0+30x60}
      - {series: 'highwater_oom_total{run="catches inside",rank="0",trainer="c",device="cuda:0"}', values: 0+30x60}
      - {series: 'highwater_phase_peak_bytes{run="catches inside",rank="0",trainer="c",device="cuda:0",phase="forward"}', values: 1e9x60}

      # Each step succeeds at its second try.
      - {series: 'highwater_steps_total{run="retries",rank="0",trainer="d"}', values: 0+30x60}
      - {series: 'highwater_oom_total{run="retries",rank="0",trainer="d",device="cuda:0"}', values: 0+30x60}
      - {series: 'highwater_phase_peak_bytes{run="retries",rank="0",trainer="d",device="cuda:0",phase="forward"}', values: 1e9x60}
      - {series: 'highwater_phase_peak_bytes{run="retries",rank="0",trainer="d",device="cuda:0",phase="optimizer"}', values: 1e9x60}

      - {series: 'highwater_steps_total{run="skips long batches",rank="0",trainer="e"}', values: 0+30x60}
      - {series: 'highwater_failed_steps_total{run="skips long batches",rank="0",trainer="e"}', values: 0+1x60}
      - {series: 'highwater_oom_total{run="skips long batches",rank="0",trainer="e",device="cuda:0"}', values: 0+1x60}

      - {series: 'highwater_steps_total{run="searches for a batch size",rank="0",trainer="f"}', values: 0x24 1+30x35}
      - {series: 'highwater_oom_total{run="searches for a batch size",rank="0",trainer="f",device="cuda:0"}', values: 0+2x4 8x55}

      - {series: 'highwater_steps_total{run="retries in evaluation",rank="0",trainer="g"}', values: 9x60}
      - {series: 'highwater_oom_total{run="retries in evaluation",rank="0",trainer="g",device="cuda:0"}', values: 0+1x60}
      - {series: 'highwater_running_info{run="retries in evaluation",rank="0",trainer="g",phase="eval"}', values: 1x60}
    alert_rule_test:
      - eval_time: 25m
        alertname: HighwaterEveryStepFails
        exp_alerts:
          - exp_labels: {severity: critical, run: skips, rank: "0", trainer: a}
            exp_annotations:
              summary: 'Run skips rank 0 fails in every step, out of memory in head (forward). Leading fault: activations, 2GiB in blocks.* (forward)'
              description: &advice The trainer catches the error and goes on, so the job runs but learns nothing.
          - exp_labels: {severity: critical, run: never stepped, rank: "0", trainer: b}
            exp_annotations:
              summary: Run never stepped rank 0 fails in every step
              description: *advice
          - exp_labels: {severity: critical, run: catches inside, rank: "0", trainer: c}
            exp_annotations:
              summary: Run catches inside rank 0 fails in every step
              description: *advice
    promql_expr_test:
      - eval_time: 60m
        expr: group by (alertname, run) (count_over_time(ALERTS{alertstate="firing"}[1d]))
        exp_samples:
          - {labels: '{alertname="HighwaterEveryStepFails",run="skips"}', value: 1}
          - {labels: '{alertname="HighwaterEveryStepFails",run="never stepped"}', value: 1}
          - {labels: '{alertname="HighwaterEveryStepFails",run="catches inside"}', value: 1}
