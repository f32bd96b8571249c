rule_files: [../../../deploy/prometheus/alerts.yml]
tests:
  - name: every alert on a trainer carries its owner, and those on memory name the leading fault and no option
    interval: 1m
    input_series:
      # One trainer with every trouble that a living trainer can have at once.
      - {series: 'highwater_workload_info{run="gpt",rank="0",trainer="a",instance="n1",workload_namespace="vision",workload_pod="gpt-0",job_id="77",user="u7"}', values: 1x60}
      - {series: 'highwater_status_timestamp_seconds{run="gpt",rank="0",trainer="a",instance="n1"}', values: 0+60x60}
      - {series: 'highwater_world_size{run="gpt",rank="0",trainer="a",instance="n1"}', values: 3x60}
      - {series: 'highwater_last_step_duration_seconds{run="gpt",rank="0",trainer="a",instance="n1"}', values: 2x60}
      - {series: 'highwater_last_activity_timestamp_seconds{run="gpt",rank="0",trainer="a",instance="n1"}', values: 0x60}
      - {series: 'highwater_last_step_timestamp_seconds{run="gpt",rank="0",trainer="a",instance="n1"}', values: 0x60}
      - {series: 'highwater_steps_total{run="gpt",rank="0",trainer="a",instance="n1"}', values: 0x60}
      - {series: 'highwater_running_info{run="gpt",rank="0",trainer="a",instance="n1",scope="all_reduce",phase="backward"}', values: 1x60}
      - {series: 'highwater_failed_steps_total{run="gpt",rank="0",trainer="a",instance="n1"}', values: 0+1x60}
      - {series: 'highwater_tensor_transitions_rejected_total{run="gpt",rank="0",trainer="a",instance="n1",from="hold",to="free"}', values: 0+1x60}
      - {series: 'highwater_capacity_bytes{run="gpt",rank="0",trainer="a",instance="n1",device="cuda:0"}', values: 8e10x60}
      - {series: 'highwater_headroom_bytes{run="gpt",rank="0",trainer="a",instance="n1",device="cuda:0"}', values: 8e8x60}
      - {series: 'highwater_step_end_bytes{run="gpt",rank="0",trainer="a",instance="n1",device="cuda:0"}', values: 1e9+10485760x60}
      - {series: 'highwater_recent_peak_bytes{run="gpt",rank="0",trainer="a",instance="n1",device="cuda:0"}', values: 7e10x60}
      - {series: 'highwater_lifetime_peak_bytes{run="gpt",rank="0",trainer="a",instance="n1",device="cuda:0"}', values: 7e10x60}
      - {series: 'highwater_lifetime_peak_info{run="gpt",rank="0",trainer="a",instance="n1",device="cuda:0",scope="generate",phase="eval"}', values: 1x60}
      - {series: 'highwater_finding_bytes{run="gpt",rank="0",trainer="a",instance="n1",device="cuda:0",kind="graph_kept",phase="forward"}', values: 3221225472x60}
      - {series: 'highwater_finding_bytes{run="gpt",rank="0",trainer="a",instance="n1",device="cuda:0",kind="leak",scope="log",phase="other"}', values: 524288000x60}
      - {series: 'highwater_fault_bytes{run="gpt",rank="0",trainer="a",instance="n1",device="cuda:0",kind="leak"}', values: 524288000x60}
      - {series: 'highwater_finding_bytes{run="gpt",rank="0",trainer="a",instance="n1",device="cpu",kind="untracked_weights"}', values: 9e10x60}
      - {series: 'highwater_fault_bytes{run="gpt",rank="0",trainer="a",instance="n1",device="cpu",kind="untracked_weights"}', values: 9e10x60}
      - {series: 'highwater_recent_peak_bytes{run="gpt",rank="1",trainer="b",device="cuda:0"}', values: 1e10x60}

      - {series: 'highwater_workload_info{run="suspended",rank="0",trainer="c",instance="n1",workload_namespace="vision",workload_pod="gpt-0",job_id="77",user="u7"}', values: 1x60}
      - {series: 'highwater_status_timestamp_seconds{run="suspended",rank="0",trainer="c",instance="n1"}', values: 0x60}

      # The GPU ran out, so the host's larger finding is not the cause.
      - {series: 'highwater_workload_info{run="oom",rank="0",trainer="d",instance="n1",workload_namespace="vision",workload_pod="gpt-0",job_id="77",user="u7"}', values: 1x60}
      - {series: 'highwater_trainer_exit_timestamp_seconds{run="oom",rank="0",trainer="d",instance="n1",reason="oom",scope="head",phase="forward"}', values: 0x60}
      - {series: 'highwater_last_oom_requested_bytes{run="oom",rank="0",trainer="d",instance="n1",device="cuda:0"}', values: 1e9x60}
      - {series: 'highwater_finding_bytes{run="oom",rank="0",trainer="d",instance="n1",device="cuda:0",kind="activations",scope="blocks.*",phase="forward"}', values: 2147483648x60}
      - {series: 'highwater_fault_bytes{run="oom",rank="0",trainer="d",instance="n1",device="cuda:0",kind="activations"}', values: 2147483648x60}
      - {series: 'highwater_finding_bytes{run="oom",rank="0",trainer="d",instance="n1",device="cpu",kind="untracked_weights"}', values: 9e10x60}
      - {series: 'highwater_fault_bytes{run="oom",rank="0",trainer="d",instance="n1",device="cpu",kind="untracked_weights"}', values: 9e10x60}

      - {series: 'highwater_workload_info{run="killed",rank="0",trainer="e",instance="n1",workload_namespace="vision",workload_pod="gpt-0",job_id="77",user="u7"}', values: 1x60}
      - {series: 'highwater_trainer_exit_timestamp_seconds{run="killed",rank="0",trainer="e",instance="n1",reason="killed"}', values: 0x60}
      - {series: 'highwater_finding_bytes{run="killed",rank="0",trainer="e",instance="n1",device="cpu",kind="leak"}', values: 1073741824x60}
      - {series: 'highwater_fault_bytes{run="killed",rank="0",trainer="e",instance="n1",device="cpu",kind="leak"}', values: 1073741824x60}

      - {series: 'highwater_workload_info{run="panic",rank="0",trainer="f",instance="n1",workload_namespace="vision",workload_pod="gpt-0",job_id="77",user="u7"}', values: 1x60}
      - {series: 'highwater_trainer_exit_timestamp_seconds{run="panic",rank="0",trainer="f",instance="n1",reason="panic"}', values: 0x60}

      - {series: 'highwater_workload_info{run="polls",rank="0",trainer="g",instance="n1",workload_namespace="vision",workload_pod="gpt-0",job_id="77",user="u7"}', values: 1x60}
      - {series: 'highwater_status_timestamp_seconds{run="polls",rank="0",trainer="g",instance="n1"}', values: 0+60x60}
      - {series: 'highwater_world_size{run="polls",rank="0",trainer="g",instance="n1"}', values: 1x60}
      - {series: 'highwater_last_step_duration_seconds{run="polls",rank="0",trainer="g",instance="n1"}', values: 2x60}
      - {series: 'highwater_last_activity_timestamp_seconds{run="polls",rank="0",trainer="g",instance="n1"}', values: 0+60x60}
      - {series: 'highwater_last_step_timestamp_seconds{run="polls",rank="0",trainer="g",instance="n1"}', values: 0x60}
      - {series: 'highwater_steps_total{run="polls",rank="0",trainer="g",instance="n1"}', values: 5x60}
    alert_rule_test:
      - eval_time: 60m
        alertname: HighwaterNearOutOfMemory
        exp_alerts:
          - exp_labels: {severity: warning, run: gpt, rank: "0", trainer: a, device: "cuda:0", instance: n1, workload_namespace: vision, workload_pod: gpt-0, job_id: "77", user: u7}
            exp_annotations:
              summary: 'Run gpt rank 0 has 1% of cuda:0 left at its peak in generate (eval). Leading fault: leak, 500MiB in log (other)'
              description: One larger batch could end the job. Lower the peak, or move a neighbour off the device.
      - eval_time: 60m
        alertname: HighwaterMemoryLeak
        exp_alerts:
          - exp_labels: {severity: warning, run: gpt, rank: "0", trainer: a, device: "cuda:0", instance: n1, workload_namespace: vision, workload_pod: gpt-0, job_id: "77", user: u7}
            exp_annotations:
              summary: 'Run gpt rank 0 leaks 600MiB an hour on cuda:0. Leading fault: leak, 500MiB in log (other)'
              description: Each step leaves more allocated than the one before. Look for tensors that are kept across steps.
      - eval_time: 60m
        alertname: HighwaterDiedOutOfMemory
        exp_alerts:
          - exp_labels: {severity: critical, run: oom, rank: "0", scope: head, phase: forward, instance: n1, workload_namespace: vision, workload_pod: gpt-0, job_id: "77", user: u7}
            exp_annotations:
              summary: 'Run oom rank 0 died out of memory in head (forward). Leading fault: activations, 2GiB in blocks.* (forward)'
              description: Run `highwater-report show` on its folder in the status directory of n1.
      - eval_time: 60m
        alertname: HighwaterKilled
        exp_alerts:
          - exp_labels: {severity: warning, run: killed, rank: "0", instance: n1, workload_namespace: vision, workload_pod: gpt-0, job_id: "77", user: u7}
            exp_annotations:
              summary: 'Run killed rank 0 was killed. Leading fault: leak, 1GiB'
              description: It left no word. Check the scheduler, and the kernel log of n1 for the host's OOM killer.
    promql_expr_test:
      - eval_time: 60m
        expr: count by (alertname, workload_namespace, workload_pod, job_id, user) (ALERTS{alertstate="firing"})
        exp_samples:
          - {labels: '{alertname="HighwaterNearOutOfMemory",workload_namespace="vision",workload_pod="gpt-0",job_id="77",user="u7"}', value: 1}
          - {labels: '{alertname="HighwaterMemoryLeak",workload_namespace="vision",workload_pod="gpt-0",job_id="77",user="u7"}', value: 1}
          - {labels: '{alertname="HighwaterRankSkew",workload_namespace="vision",workload_pod="gpt-0",job_id="77",user="u7"}', value: 1}
          - {labels: '{alertname="HighwaterTransitionRejected",workload_namespace="vision",workload_pod="gpt-0",job_id="77",user="u7"}', value: 1}
          - {labels: '{alertname="HighwaterDiedOutOfMemory",workload_namespace="vision",workload_pod="gpt-0",job_id="77",user="u7"}', value: 1}
          - {labels: '{alertname="HighwaterKilled",workload_namespace="vision",workload_pod="gpt-0",job_id="77",user="u7"}', value: 1}
          - {labels: '{alertname="HighwaterFailed",workload_namespace="vision",workload_pod="gpt-0",job_id="77",user="u7"}', value: 1}
          - {labels: '{alertname="HighwaterStalled",workload_namespace="vision",workload_pod="gpt-0",job_id="77",user="u7"}', value: 1}
          - {labels: '{alertname="HighwaterStalledBeforeFirstStep",workload_namespace="vision",workload_pod="gpt-0",job_id="77",user="u7"}', value: 1}
          - {labels: '{alertname="HighwaterEveryStepFails",workload_namespace="vision",workload_pod="gpt-0",job_id="77",user="u7"}', value: 1}
          - {labels: '{alertname="HighwaterNoStepFinishes",workload_namespace="vision",workload_pod="gpt-0",job_id="77",user="u7"}', value: 1}
          - {labels: '{alertname="HighwaterStatusStale",workload_namespace="vision",workload_pod="gpt-0",job_id="77",user="u7"}', value: 1}
          # A run has many pods.
          - {labels: '{alertname="HighwaterRankMissing",workload_namespace="vision",job_id="77",user="u7"}', value: 1}
