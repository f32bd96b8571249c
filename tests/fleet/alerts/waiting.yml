rule_files: [../../../deploy/prometheus/alerts.yml]
tests:
  - name: ranks that wait while rank 0 saves
    interval: 1m
    input_series:
      # Rank 0 saves for 15 minutes in one call, in no scope. Rank 1 waits in its next step.
      - {series: 'highwater_status_timestamp_seconds{run="saves",rank="0",trainer="a0"}', values: 0+60x60}
      - {series: 'highwater_world_size{run="saves",rank="0",trainer="a0"}', values: 2x60}
      - {series: 'highwater_last_step_duration_seconds{run="saves",rank="0",trainer="a0"}', values: 2x60}
      - {series: 'highwater_last_activity_timestamp_seconds{run="saves",rank="0",trainer="a0"}', values: 0+60x10 600x14 1560+60x34}
      - {series: 'highwater_last_step_timestamp_seconds{run="saves",rank="0",trainer="a0"}', values: 0+60x10 600x14 1560+60x34}
      - {series: 'highwater_steps_total{run="saves",rank="0",trainer="a0"}', values: 0+30x10 300x14 330+30x34}
      - {series: 'highwater_status_timestamp_seconds{run="saves",rank="1",trainer="a1"}', values: 0+60x60}
      - {series: 'highwater_world_size{run="saves",rank="1",trainer="a1"}', values: 2x60}
      - {series: 'highwater_last_step_duration_seconds{run="saves",rank="1",trainer="a1"}', values: 2x60}
      - {series: 'highwater_last_activity_timestamp_seconds{run="saves",rank="1",trainer="a1"}', values: 0+60x10 600x15 1620+60x33}
      - {series: 'highwater_last_step_timestamp_seconds{run="saves",rank="1",trainer="a1"}', values: 0+60x10 600x15 1620+60x33}
      - {series: 'highwater_steps_total{run="saves",rank="1",trainer="a1"}', values: 0+30x10 300x15 330+30x33}
      - {series: 'highwater_running_info{run="saves",rank="1",trainer="a1",scope="all_reduce",phase="backward"}', values: _x11 1x15 stale}

      # Rank 0 saves for 28 minutes, with a scope for each shard.
      - {series: 'highwater_status_timestamp_seconds{run="shards",rank="0",trainer="b0"}', values: 0+60x60}
      - {series: 'highwater_world_size{run="shards",rank="0",trainer="b0"}', values: 2x60}
      - {series: 'highwater_last_step_duration_seconds{run="shards",rank="0",trainer="b0"}', values: 2x60}
      - {series: 'highwater_last_activity_timestamp_seconds{run="shards",rank="0",trainer="b0"}', values: 0+60x60}
      - {series: 'highwater_last_step_timestamp_seconds{run="shards",rank="0",trainer="b0"}', values: 0+60x10 600x27 2340+60x21}
      - {series: 'highwater_steps_total{run="shards",rank="0",trainer="b0"}', values: 0+30x10 300x27 330+30x21}
      - {series: 'highwater_running_info{run="shards",rank="0",trainer="b0",phase="other"}', values: _x11 1x27 stale}
      - {series: 'highwater_status_timestamp_seconds{run="shards",rank="1",trainer="b1"}', values: 0+60x60}
      - {series: 'highwater_world_size{run="shards",rank="1",trainer="b1"}', values: 2x60}
      - {series: 'highwater_last_step_duration_seconds{run="shards",rank="1",trainer="b1"}', values: 2x60}
      - {series: 'highwater_last_activity_timestamp_seconds{run="shards",rank="1",trainer="b1"}', values: 0+60x10 600x27 2340+60x21}
      - {series: 'highwater_last_step_timestamp_seconds{run="shards",rank="1",trainer="b1"}', values: 0+60x10 600x27 2340+60x21}
      - {series: 'highwater_steps_total{run="shards",rank="1",trainer="b1"}', values: 0+30x10 300x27 330+30x21}
      - {series: 'highwater_running_info{run="shards",rank="1",trainer="b1",scope="all_reduce",phase="backward"}', values: _x11 1x27 stale}

      # The save never ends.
      - {series: 'highwater_status_timestamp_seconds{run="stuck",rank="0",trainer="c0"}', values: 0+60x60}
      - {series: 'highwater_world_size{run="stuck",rank="0",trainer="c0"}', values: 2x60}
      - {series: 'highwater_last_step_duration_seconds{run="stuck",rank="0",trainer="c0"}', values: 2x60}
      - {series: 'highwater_last_activity_timestamp_seconds{run="stuck",rank="0",trainer="c0"}', values: 0+60x10 600x49}
      - {series: 'highwater_last_step_timestamp_seconds{run="stuck",rank="0",trainer="c0"}', values: 0+60x10 600x49}
      - {series: 'highwater_steps_total{run="stuck",rank="0",trainer="c0"}', values: 0+30x10 300x49}
      - {series: 'highwater_running_info{run="stuck",rank="0",trainer="c0",scope="save",phase="other"}', values: _x11 1x49}
      - {series: 'highwater_status_timestamp_seconds{run="stuck",rank="1",trainer="c1"}', values: 0+60x60}
      - {series: 'highwater_world_size{run="stuck",rank="1",trainer="c1"}', values: 2x60}
      - {series: 'highwater_last_step_duration_seconds{run="stuck",rank="1",trainer="c1"}', values: 2x60}
      - {series: 'highwater_last_activity_timestamp_seconds{run="stuck",rank="1",trainer="c1"}', values: 0+60x10 600x49}
      - {series: 'highwater_last_step_timestamp_seconds{run="stuck",rank="1",trainer="c1"}', values: 0+60x10 600x49}
      - {series: 'highwater_steps_total{run="stuck",rank="1",trainer="c1"}', values: 0+30x10 300x49}
      - {series: 'highwater_running_info{run="stuck",rank="1",trainer="c1",scope="all_reduce",phase="backward"}', values: _x11 1x49}
    alert_rule_test:
      - eval_time: 29m
        alertname: HighwaterStalled
        exp_alerts: []
      - eval_time: 30m
        alertname: HighwaterStalled
        exp_alerts:
          - exp_labels: {severity: critical, run: stuck, rank: "0", trainer: c0}
            exp_annotations:
              summary: Run stuck rank 0 has stood still for 20m 0s in save (other)
              description: &stalled The process lives, but no step or scope begins or ends. Look for the rank that the others wait for.
          - exp_labels: {severity: critical, run: stuck, rank: "1", trainer: c1}
            exp_annotations:
              summary: Run stuck rank 1 has stood still for 20m 0s in all_reduce (backward)
              description: *stalled
    promql_expr_test:
      - eval_time: 60m
        expr: group by (alertname, run) (count_over_time(ALERTS{alertstate="firing"}[1d]))
        exp_samples:
          - {labels: '{alertname="HighwaterStalled",run="stuck"}', value: 1}

  - name: jobs that share a default name
    interval: 1m
    input_series:
      # Two lone trainers. Even their steps are equal.
      - {series: 'highwater_status_timestamp_seconds{run="train@n1",rank="0",trainer="lone-hung"}', values: 0+60x60}
      - {series: 'highwater_world_size{run="train@n1",rank="0",trainer="lone-hung"}', values: 1x60}
      - {series: 'highwater_last_step_duration_seconds{run="train@n1",rank="0",trainer="lone-hung"}', values: 2x60}
      - {series: 'highwater_last_activity_timestamp_seconds{run="train@n1",rank="0",trainer="lone-hung"}', values: 0+60x10 600x49}
      - {series: 'highwater_last_step_timestamp_seconds{run="train@n1",rank="0",trainer="lone-hung"}', values: 0+60x10 600x49}
      - {series: 'highwater_steps_total{run="train@n1",rank="0",trainer="lone-hung"}', values: 0+30x10 300x49}
      - {series: 'highwater_status_timestamp_seconds{run="train@n1",rank="0",trainer="lone-evaluating"}', values: 0+60x60}
      - {series: 'highwater_world_size{run="train@n1",rank="0",trainer="lone-evaluating"}', values: 1x60}
      - {series: 'highwater_last_step_duration_seconds{run="train@n1",rank="0",trainer="lone-evaluating"}', values: 2x60}
      - {series: 'highwater_last_activity_timestamp_seconds{run="train@n1",rank="0",trainer="lone-evaluating"}', values: 0+60x10 600x49}
      - {series: 'highwater_last_step_timestamp_seconds{run="train@n1",rank="0",trainer="lone-evaluating"}', values: 0+60x10 600x49}
      - {series: 'highwater_steps_total{run="train@n1",rank="0",trainer="lone-evaluating"}', values: 0+30x10 300x49}
      - {series: 'highwater_running_info{run="train@n1",rank="0",trainer="lone-evaluating",phase="eval"}', values: _x11 1x49}

      # Two jobs of two ranks.
      - {series: 'highwater_status_timestamp_seconds{run="train@n2",rank="0",trainer="hung0"}', values: 0+60x60}
      - {series: 'highwater_world_size{run="train@n2",rank="0",trainer="hung0"}', values: 2x60}
      - {series: 'highwater_last_step_duration_seconds{run="train@n2",rank="0",trainer="hung0"}', values: 2x60}
      - {series: 'highwater_last_activity_timestamp_seconds{run="train@n2",rank="0",trainer="hung0"}', values: 0+60x10 600x49}
      - {series: 'highwater_last_step_timestamp_seconds{run="train@n2",rank="0",trainer="hung0"}', values: 0+60x10 600x49}
      - {series: 'highwater_steps_total{run="train@n2",rank="0",trainer="hung0"}', values: 700+30x10 1000x49}
      - {series: 'highwater_running_info{run="train@n2",rank="0",trainer="hung0",scope="all_reduce",phase="backward"}', values: _x11 1x49}
      - {series: 'highwater_status_timestamp_seconds{run="train@n2",rank="1",trainer="hung1"}', values: 0+60x60}
      - {series: 'highwater_world_size{run="train@n2",rank="1",trainer="hung1"}', values: 2x60}
      - {series: 'highwater_last_step_duration_seconds{run="train@n2",rank="1",trainer="hung1"}', values: 2x60}
      - {series: 'highwater_last_activity_timestamp_seconds{run="train@n2",rank="1",trainer="hung1"}', values: 0+60x10 600x49}
      - {series: 'highwater_last_step_timestamp_seconds{run="train@n2",rank="1",trainer="hung1"}', values: 0+60x10 600x49}
      - {series: 'highwater_steps_total{run="train@n2",rank="1",trainer="hung1"}', values: 700+30x10 1000x49}
      - {series: 'highwater_running_info{run="train@n2",rank="1",trainer="hung1",scope="all_reduce",phase="backward"}', values: _x11 1x49}
      - {series: 'highwater_status_timestamp_seconds{run="train@n2",rank="0",trainer="evaluating"}', values: 0+60x60}
      - {series: 'highwater_world_size{run="train@n2",rank="0",trainer="evaluating"}', values: 2x60}
      - {series: 'highwater_last_step_duration_seconds{run="train@n2",rank="0",trainer="evaluating"}', values: 2x60}
      - {series: 'highwater_last_activity_timestamp_seconds{run="train@n2",rank="0",trainer="evaluating"}', values: 0+60x60}
      - {series: 'highwater_last_step_timestamp_seconds{run="train@n2",rank="0",trainer="evaluating"}', values: 0+60x10 600x49}
      - {series: 'highwater_steps_total{run="train@n2",rank="0",trainer="evaluating"}', values: 0+30x10 300x49}
      - {series: 'highwater_running_info{run="train@n2",rank="0",trainer="evaluating",phase="eval"}', values: _x11 1x49}
      - {series: 'highwater_status_timestamp_seconds{run="train@n2",rank="1",trainer="waiting"}', values: 0+60x60}
      - {series: 'highwater_world_size{run="train@n2",rank="1",trainer="waiting"}', values: 2x60}
      - {series: 'highwater_last_step_duration_seconds{run="train@n2",rank="1",trainer="waiting"}', values: 2x60}
      - {series: 'highwater_last_activity_timestamp_seconds{run="train@n2",rank="1",trainer="waiting"}', values: 0+60x10 600x49}
      - {series: 'highwater_last_step_timestamp_seconds{run="train@n2",rank="1",trainer="waiting"}', values: 0+60x10 600x49}
      - {series: 'highwater_steps_total{run="train@n2",rank="1",trainer="waiting"}', values: 0+30x10 300x49}
      - {series: 'highwater_running_info{run="train@n2",rank="1",trainer="waiting",scope="all_reduce",phase="backward"}', values: _x11 1x49}
    promql_expr_test:
      - eval_time: 21m
        expr: group by (alertname, trainer) (count_over_time(ALERTS{alertstate="firing"}[1d]))
        exp_samples:
          - {labels: '{alertname="HighwaterStalled",trainer="lone-hung"}', value: 1}
          - {labels: '{alertname="HighwaterStalled",trainer="hung0"}', value: 1}
          - {labels: '{alertname="HighwaterStalled",trainer="hung1"}', value: 1}
      - eval_time: 60m
        expr: group by (alertname, trainer) (count_over_time(ALERTS{alertstate="firing"}[1d]))
        exp_samples:
          - {labels: '{alertname="HighwaterStalled",trainer="lone-hung"}', value: 1}
          - {labels: '{alertname="HighwaterStalled",trainer="hung0"}', value: 1}
          - {labels: '{alertname="HighwaterStalled",trainer="hung1"}', value: 1}

  - name: the training thread hangs while another thread polls
    interval: 1m
    input_series:
      # A thread that polls in a scope doesn't count as activity.
      - {series: 'highwater_status_timestamp_seconds{run="polls",rank="0",trainer="a"}', values: 0+60x60}
      - {series: 'highwater_world_size{run="polls",rank="0",trainer="a"}', values: 1x60}
      - {series: 'highwater_last_step_duration_seconds{run="polls",rank="0",trainer="a"}', values: 2x60}
      - {series: 'highwater_last_activity_timestamp_seconds{run="polls",rank="0",trainer="a"}', values: 0+60x10 600x49}
      - {series: 'highwater_last_step_timestamp_seconds{run="polls",rank="0",trainer="a"}', values: 0+60x10 600x49}
      - {series: 'highwater_steps_total{run="polls",rank="0",trainer="a"}', values: 0+30x10 300x49}
      - {series: 'highwater_running_info{run="polls",rank="0",trainer="a",scope="head",phase="forward"}', values: _x11 1x49}

      # It does count if it polls in a phase, and in trainers built with an earlier release.
      - {series: 'highwater_status_timestamp_seconds{run="polls actively",rank="0",trainer="b"}', values: 0+60x60}
      - {series: 'highwater_world_size{run="polls actively",rank="0",trainer="b"}', values: 1x60}
      - {series: 'highwater_last_step_duration_seconds{run="polls actively",rank="0",trainer="b"}', values: 2x60}
      - {series: 'highwater_last_activity_timestamp_seconds{run="polls actively",rank="0",trainer="b"}', values: 0+60x60}
      - {series: 'highwater_last_step_timestamp_seconds{run="polls actively",rank="0",trainer="b"}', values: 0+60x10 600x49}
      - {series: 'highwater_steps_total{run="polls actively",rank="0",trainer="b"}', values: 0+30x10 300x49}
      - {series: 'highwater_running_info{run="polls actively",rank="0",trainer="b",phase="forward"}', values: 1x60}

      - {series: 'highwater_status_timestamp_seconds{run="evaluates",rank="0",trainer="c"}', values: 0+60x60}
      - {series: 'highwater_world_size{run="evaluates",rank="0",trainer="c"}', values: 1x60}
      - {series: 'highwater_last_step_duration_seconds{run="evaluates",rank="0",trainer="c"}', values: 2x60}
      - {series: 'highwater_last_activity_timestamp_seconds{run="evaluates",rank="0",trainer="c"}', values: 0+60x60}
      - {series: 'highwater_last_step_timestamp_seconds{run="evaluates",rank="0",trainer="c"}', values: 0+60x10 600x39 3060+60x9}
      - {series: 'highwater_steps_total{run="evaluates",rank="0",trainer="c"}', values: 0+30x10 300x39 330+30x9}
      - {series: 'highwater_running_info{run="evaluates",rank="0",trainer="c",phase="eval"}', values: _x11 1x32 stale}
    alert_rule_test:
      - eval_time: 43m
        alertname: HighwaterNoStepFinishes
        exp_alerts:
          - exp_labels: {severity: warning, run: polls actively, rank: "0", trainer: b}
            exp_annotations:
              summary: Run polls actively rank 0 is active, but has finished no step for 33m 0s
              description: Scopes still begin and end. Check whether the training thread hangs while another thread works.
    promql_expr_test:
      - eval_time: 60m
        expr: group by (alertname, run) (count_over_time(ALERTS{alertstate="firing"}[1d]))
        exp_samples:
          - {labels: '{alertname="HighwaterStalled",run="polls"}', value: 1}
          - {labels: '{alertname="HighwaterNoStepFinishes",run="polls actively"}', value: 1}
