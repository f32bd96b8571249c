rule_files: [../../../deploy/prometheus/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'highwater_trainer_exit_timestamp_seconds{run="crash loop",rank="3",trainer="a1",instance="n1",reason="oom",scope="blocks.3.attn",phase="forward"}', values: 0x14 stale}
      - {series: 'highwater_trainer_exit_timestamp_seconds{run="crash loop",rank="3",trainer="a2",instance="n1",reason="oom",scope="blocks.3.attn",phase="forward"}', values: _ 60x14 stale}
      - {series: 'highwater_trainer_exit_timestamp_seconds{run="preempted",rank="0",trainer="b",instance="n1",reason="killed",scope="head",phase="backward"}', values: 0x14 stale}
      - {series: 'highwater_trainer_exit_timestamp_seconds{run="preempted",rank="1",trainer="c",instance="n1",reason="killed"}', values: 0x14 stale}

      - {series: 'highwater_trainer_exit_timestamp_seconds{run="clean restart",rank="0",trainer="d",instance="n1",reason="finished"}', values: 0x14 stale}
      - {series: 'highwater_oom_total{run="recovered",rank="0",trainer="e",instance="n1",device="cuda:0"}', values: 0+1x20}
      - {series: 'highwater_last_oom_timestamp_seconds{run="recovered",rank="0",trainer="e",instance="n1",device="cuda:0",scope="head",phase="forward"}', values: 0+60x20}
    alert_rule_test:
      - eval_time: 1m
        alertname: HighwaterDiedOutOfMemory
        exp_alerts:
          - exp_labels: {severity: critical, run: crash loop, rank: "3", instance: n1, scope: blocks.3.attn, phase: forward}
            exp_annotations:
              summary: Run crash loop rank 3 died out of memory in blocks.3.attn (forward)
              description: Run `highwater-report show` on its folder in the status directory of n1.
      - eval_time: 1m
        alertname: HighwaterKilled
        exp_alerts:
          - exp_labels: {severity: warning, run: preempted, rank: "0", instance: n1, scope: head, phase: backward}
            exp_annotations:
              summary: Run preempted rank 0 was killed in head (backward)
              description: &advice It left no word. Check the scheduler, and the kernel log of n1 for the host's OOM killer.
          - exp_labels: {severity: warning, run: preempted, rank: "1", instance: n1}
            exp_annotations:
              summary: Run preempted rank 1 was killed
              description: *advice
    promql_expr_test:
      - eval_time: 20m
        expr: group by (alertname, run) (count_over_time(ALERTS{alertstate="firing"}[1d]))
        exp_samples:
          - {labels: '{alertname="HighwaterDiedOutOfMemory",run="crash loop"}', value: 1}
          - {labels: '{alertname="HighwaterKilled",run="preempted"}', value: 1}

  - name: errors, panics and exit codes
    interval: 1m
    input_series:
      - {series: 'highwater_trainer_exit_timestamp_seconds{run="error",rank="0",trainer="a",instance="n1",reason="error",scope="loader",phase="other"}', values: 0x14 stale}
      - {series: 'highwater_trainer_exit_timestamp_seconds{run="panic",rank="0",trainer="b",instance="n1",reason="panic"}', values: 0x14 stale}
      - {series: 'highwater_trainer_exit_timestamp_seconds{run="exit 3",rank="0",trainer="c",instance="n1",reason="unknown"}', values: 0x14 stale}
      - {series: 'highwater_trainer_exit_code{run="exit 3",rank="0",trainer="c",instance="n1"}', values: 3x14 stale}

      - {series: 'highwater_trainer_exit_timestamp_seconds{run="exit 0",rank="0",trainer="d",instance="n1",reason="unknown"}', values: 0x14 stale}
      - {series: 'highwater_trainer_exit_code{run="exit 0",rank="0",trainer="d",instance="n1"}', values: 0x14 stale}
      - {series: 'highwater_trainer_exit_timestamp_seconds{run="dropped its tracker",rank="0",trainer="e",instance="n1",reason="unknown"}', values: 0x14 stale}
    alert_rule_test:
      - eval_time: 1m
        alertname: HighwaterFailed
        exp_alerts:
          - exp_labels: {severity: warning, run: error, rank: "0", instance: n1, reason: error, scope: loader, phase: other}
            exp_annotations:
              summary: Run error rank 0 ended with an error in loader (other)
              description: &failed Read the job's log, or run `highwater-report show` on its folder in the status directory of n1.
          - exp_labels: {severity: warning, run: panic, rank: "0", instance: n1, reason: panic}
            exp_annotations:
              summary: Run panic rank 0 panicked
              description: *failed
          - exp_labels: {severity: warning, run: exit 3, rank: "0", instance: n1, reason: unknown}
            exp_annotations:
              summary: Run exit 3 rank 0 ended with an error
              description: *failed
    promql_expr_test:
      - eval_time: 20m
        expr: group by (alertname, run) (count_over_time(ALERTS{alertstate="firing"}[1d]))
        exp_samples:
          - {labels: '{alertname="HighwaterFailed",run="error"}', value: 1}
          - {labels: '{alertname="HighwaterFailed",run="panic"}', value: 1}
          - {labels: '{alertname="HighwaterFailed",run="exit 3"}', value: 1}
