rule_files: [../../../deploy/prometheus/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'highwater_recent_peak_bytes{run="skew",rank="0",trainer="a0",device="cuda:0",instance="n1"}', values: 4e10x40}
      - {series: 'highwater_recent_peak_bytes{run="skew",rank="1",trainer="a1",device="cuda:1",instance="n1"}', values: 4e10x40}
      - {series: 'highwater_recent_peak_bytes{run="skew",rank="2",trainer="a2",device="cuda:0",instance="n2"}', values: 6e10x40}
      - {series: 'highwater_step_peak_bytes{run="skew",rank="2",trainer="a2",device="cuda:0",instance="n2"}', values: 6e10x40}
      - {series: 'highwater_step_peak_info{run="skew",rank="2",trainer="a2",device="cuda:0",instance="n2",scope="head",phase="forward"}', values: 1x40}

      - {series: 'highwater_recent_peak_bytes{run="loader on rank 0",rank="0",trainer="b0",device="cuda:0"}', values: 4e10x40}
      - {series: 'highwater_recent_peak_bytes{run="loader on rank 0",rank="0",trainer="b0",device="cpu"}', values: 2e11x40}
      - {series: 'highwater_recent_peak_bytes{run="loader on rank 0",rank="1",trainer="b1",device="cuda:1"}', values: 41e9x40}
      - {series: 'highwater_recent_peak_bytes{run="loader on rank 0",rank="1",trainer="b1",device="cpu"}', values: 1e9x40}

      - {series: 'highwater_recent_peak_bytes{run="restart",rank="0",trainer="c0",device="cuda:0"}', values: 4e10x40}
      - {series: 'highwater_recent_peak_bytes{run="restart",rank="1",trainer="c1",device="cuda:1"}', values: 4e10x9 stale}
      - {series: 'highwater_recent_peak_bytes{run="restart",rank="1",trainer="c2",device="cuda:1"}', values: _x10 1e9x9 4e10x20}

      - {series: 'highwater_recent_peak_bytes{run="twins",rank="0",trainer="d0",device="cuda:0"}', values: 1e9x40}
      - {series: 'highwater_recent_peak_bytes{run="twins",rank="0",trainer="d1",device="cuda:0"}', values: 4e10x40}

      - {series: 'highwater_recent_peak_bytes{run="small",rank="0",trainer="e0",device="cpu"}', values: 1e7x40}
      - {series: 'highwater_recent_peak_bytes{run="small",rank="1",trainer="e1",device="cpu"}', values: 9e7x40}
    alert_rule_test:
      - eval_time: 15m
        alertname: HighwaterRankSkew
        exp_alerts:
          - exp_labels: {severity: warning, run: skew, rank: "2", trainer: a2, device: "cuda:0", instance: n2}
            exp_annotations:
              summary: Run skew rank 2 peaks 50% above the median rank in head (forward)
              description: This rank will run out of memory first. Compare its scopes with another rank's.
    promql_expr_test:
      - eval_time: 40m
        expr: group by (alertname, run) (count_over_time(ALERTS{alertstate="firing"}[1d]))
        exp_samples:
          - {labels: '{alertname="HighwaterRankSkew",run="skew"}', value: 1}

  - name: rank 0 evaluates at a higher peak
    interval: 1m
    input_series:
      - {series: 'highwater_recent_peak_bytes{run="between steps",rank="0",trainer="a0",device="cuda:0"}', values: 7e10x40}
      - {series: 'highwater_step_peak_bytes{run="between steps",rank="0",trainer="a0",device="cuda:0"}', values: 4e10x40}
      - {series: 'highwater_recent_peak_bytes{run="between steps",rank="1",trainer="a1",device="cuda:0"}', values: 4e10x40}
      - {series: 'highwater_step_peak_bytes{run="between steps",rank="1",trainer="a1",device="cuda:0"}', values: 4e10x40}

      - {series: 'highwater_recent_peak_bytes{run="in each step",rank="0",trainer="b0",device="cuda:0"}', values: 7e10x40}
      - {series: 'highwater_step_peak_bytes{run="in each step",rank="0",trainer="b0",device="cuda:0"}', values: 7e10x40}
      - {series: 'highwater_step_peak_info{run="in each step",rank="0",trainer="b0",device="cuda:0",phase="eval"}', values: 1x40}
      - {series: 'highwater_phase_peak_bytes{run="in each step",rank="0",trainer="b0",device="cuda:0",phase="eval"}', values: 7e10x40}
      - {series: 'highwater_phase_peak_bytes{run="in each step",rank="0",trainer="b0",device="cuda:0",phase="backward"}', values: 4e10x40}
      - {series: 'highwater_recent_peak_bytes{run="in each step",rank="1",trainer="b1",device="cuda:0"}', values: 4e10x40}
      - {series: 'highwater_step_peak_bytes{run="in each step",rank="1",trainer="b1",device="cuda:0"}', values: 4e10x40}

      - {series: 'highwater_recent_peak_bytes{run="before the first step",rank="0",trainer="c0",device="cuda:0"}', values: 7e10x40}
      - {series: 'highwater_running_info{run="before the first step",rank="0",trainer="c0",phase="eval"}', values: 1x40}
      - {series: 'highwater_recent_peak_bytes{run="before the first step",rank="1",trainer="c1",device="cuda:0"}', values: 1e10x40}

      - {series: 'highwater_recent_peak_bytes{run="trains higher too",rank="0",trainer="d0",device="cuda:0"}', values: 7e10x40}
      - {series: 'highwater_step_peak_bytes{run="trains higher too",rank="0",trainer="d0",device="cuda:0"}', values: 7e10x40}
      - {series: 'highwater_running_info{run="trains higher too",rank="0",trainer="d0",phase="eval"}', values: 1x40}
      - {series: 'highwater_recent_peak_bytes{run="trains higher too",rank="1",trainer="d1",device="cuda:0"}', values: 4e10x40}
      - {series: 'highwater_step_peak_bytes{run="trains higher too",rank="1",trainer="d1",device="cuda:0"}', values: 4e10x40}
    promql_expr_test:
      - eval_time: 40m
        expr: group by (alertname, run) (count_over_time(ALERTS{alertstate="firing"}[1d]))
        exp_samples:
          - {labels: '{alertname="HighwaterRankSkew",run="trains higher too"}', value: 1}
