rule_files: [../../../deploy/prometheus/alerts.yml]
tests:
  - interval: 1m
    input_series:
      # Rank 1 vanishes, and rank 2 never came. The summary puts this name into a query.
      - {series: 'highwater_world_size{run="a\"b\\.*",rank="0",trainer="a0",instance="n1"}', values: 3x60}
      - {series: 'highwater_start_timestamp_seconds{run="a\"b\\.*",rank="0",trainer="a0",instance="n1"}', values: 0x60}
      - {series: 'highwater_world_size{run="a\"b\\.*",rank="1",trainer="a1",instance="n2"}', values: 3x4 stale}
      - {series: 'highwater_status_timestamp_seconds{run="a\"b\\.*",rank="1",trainer="a1",instance="n2"}', values: 0+60x4 stale}

      # Neither a twin of rank 0 nor rank 1 of an earlier job stands in for rank 1.
      - {series: 'highwater_trainer_exit_timestamp_seconds{run="again",rank="1",trainer="b1",reason="finished"}', values: 0x14 stale}
      - {series: 'highwater_world_size{run="again",rank="0",trainer="b2"}', values: _ 2x59}
      - {series: 'highwater_world_size{run="again",rank="0",trainer="b3"}', values: _ 2x59}
      - {series: 'highwater_start_timestamp_seconds{run="again",rank="0",trainer="b2"}', values: _ 60x59}

      - {series: 'highwater_world_size{run="restart",rank="0",trainer="c0"}', values: 2x60}
      - {series: 'highwater_world_size{run="restart",rank="1",trainer="c1"}', values: 2x9 stale}
      - {series: 'highwater_world_size{run="restart",rank="1",trainer="c2"}', values: _x17 2x43}

      # Rank 0 saves for longer than the exporter remembers rank 1's end.
      - {series: 'highwater_world_size{run="saving",rank="0",trainer="d0"}', values: 2x60}
      - {series: 'highwater_start_timestamp_seconds{run="saving",rank="0",trainer="d0"}', values: 0x60}
      - {series: 'highwater_world_size{run="saving",rank="1",trainer="d1"}', values: 2x9 stale}
      - {series: 'highwater_trainer_exit_timestamp_seconds{run="saving",rank="1",trainer="d1",reason="finished"}', values: _x10 600x14 stale}
    alert_rule_test:
      - eval_time: 15m
        alertname: HighwaterRankMissing
        exp_alerts:
          - exp_labels: {severity: critical, run: 'a"b\.*'}
            exp_annotations:
              summary: Run a"b\.* is missing 2 of its ranks, rank 1
              description: &advice A rank died, never started, or is on a node that Prometheus can't scrape.
          - exp_labels: {severity: critical, run: again}
            exp_annotations:
              summary: Run again is missing 1 of its ranks
              description: *advice
    promql_expr_test:
      - eval_time: 60m
        expr: group by (alertname, run) (count_over_time(ALERTS{alertstate="firing"}[1d]))
        exp_samples:
          - {labels: '{alertname="HighwaterRankMissing",run="a\"b\\.*"}', value: 1}
          - {labels: '{alertname="HighwaterRankMissing",run="again"}', value: 1}

  - name: ranks that leave by calling exit, while rank 0 goes on
    interval: 1m
    input_series:
      - {series: 'highwater_world_size{run="exit 0",rank="0",trainer="a0"}', values: 2x60}
      - {series: 'highwater_start_timestamp_seconds{run="exit 0",rank="0",trainer="a0"}', values: 0x60}
      - {series: 'highwater_trainer_exit_timestamp_seconds{run="exit 0",rank="1",trainer="a1",reason="unknown"}', values: _x5 300x14 stale}
      - {series: 'highwater_trainer_exit_code{run="exit 0",rank="1",trainer="a1"}', values: _x5 0x14 stale}

      - {series: 'highwater_world_size{run="exit with no code known",rank="0",trainer="b0"}', values: 2x60}
      - {series: 'highwater_start_timestamp_seconds{run="exit with no code known",rank="0",trainer="b0"}', values: 0x60}
      - {series: 'highwater_trainer_exit_timestamp_seconds{run="exit with no code known",rank="1",trainer="b1",reason="unknown"}', values: _x5 300x14 stale}

      - {series: 'highwater_world_size{run="exit 1",rank="0",trainer="c0"}', values: 2x60}
      - {series: 'highwater_start_timestamp_seconds{run="exit 1",rank="0",trainer="c0"}', values: 0x60}
      - {series: 'highwater_trainer_exit_timestamp_seconds{run="exit 1",rank="1",trainer="c1",reason="unknown"}', values: _x5 300x14 stale}
      - {series: 'highwater_trainer_exit_code{run="exit 1",rank="1",trainer="c1"}', values: _x5 1x14 stale}
    promql_expr_test:
      - eval_time: 60m
        expr: group by (alertname, run) (count_over_time(ALERTS{alertstate="firing"}[1d]))
        exp_samples:
          - {labels: '{alertname="HighwaterRankMissing",run="exit 1"}', value: 1}
          - {labels: '{alertname="HighwaterFailed",run="exit 1"}', value: 1}
