rule_files: [../../../deploy/prometheus/alerts.yml]
tests:
  - interval: 1m
    input_series:
      # 10 MiB a minute.
      - {series: 'highwater_step_end_bytes{run="leak",rank="2",trainer="a",device="cuda:0"}', values: 1e9+10485760x90 stale}
      - {series: 'highwater_margin_bytes{run="leak",rank="2",trainer="a",device="cuda:0"}', values: 4e10x90 stale}

      - {series: 'highwater_step_end_bytes{run="warm-up",rank="0",trainer="b",device="cuda:0"}', values: 1e9+1e8x25 35e8x100}
      - {series: 'highwater_step_end_bytes{run="one jump",rank="0",trainer="c",device="cuda:0"}', values: 1e9x60 9e9x60}
      - {series: 'highwater_step_end_bytes{run="three jumps",rank="0",trainer="d",device="cuda:0"}', values: 1e9x49 2e9x9 3e9x9 4e9x50}

      # Each start holds more than the last.
      - {series: 'highwater_step_end_bytes{run="restarts",rank="0",trainer="e1",device="cuda:0"}', values: 1e9x19 stale}
      - {series: 'highwater_step_end_bytes{run="restarts",rank="0",trainer="e2",device="cuda:0"}', values: _x20 2e9+1e8x19 stale}
      - {series: 'highwater_step_end_bytes{run="restarts",rank="0",trainer="e3",device="cuda:0"}', values: _x40 4e9+1e8x19 stale}
      - {series: 'highwater_step_end_bytes{run="restarts",rank="0",trainer="e4",device="cuda:0"}', values: _x60 6e9+1e8x19 stale}

      - series: 'highwater_step_end_bytes{run="sawtooth",rank="0",trainer="f",device="cuda:0"}'
        values: 1e9+1e8x8 1e9+2e8x8 1e9+3e8x8 1e9+4e8x8 1e9+5e8x8 1e9+6e8x8 1e9+7e8x8 1e9+8e8x8 1e9+9e8x8

      - {series: 'highwater_step_end_bytes{run="reads a mapped file",rank="0",trainer="h",device="cpu"}', values: 1e9+2e7x120}
      - {series: 'highwater_probe_info{run="reads a mapped file",rank="0",trainer="h",device="cpu",probe="rss"}', values: 1x120}

      # The margin would last for years.
      - {series: 'highwater_step_end_bytes{run="creep",rank="0",trainer="g",device="cpu"}', values: 1e9+2e5x120}
      - {series: 'highwater_margin_bytes{run="creep",rank="0",trainer="g",device="cpu"}', values: 5e11x120}
    alert_rule_test:
      - eval_time: 50m
        alertname: HighwaterMemoryLeak
        exp_alerts:
          - exp_labels: {severity: warning, run: leak, rank: "2", trainer: a, device: "cuda:0"}
            exp_annotations:
              summary: Run leak rank 2 leaks 600MiB an hour on cuda:0
              description: Each step leaves more allocated than the one before. Look for tensors that are kept across steps.
      # It ends with its trainer.
      - {eval_time: 91m, alertname: HighwaterMemoryLeak, exp_alerts: []}
    promql_expr_test:
      - eval_time: 2h
        expr: group by (alertname, run) (count_over_time(ALERTS{alertstate="firing"}[1d]))
        exp_samples:
          - {labels: '{alertname="HighwaterMemoryLeak",run="leak"}', value: 1}

  - name: 20 minutes of training alternate with 15 of evaluation
    interval: 1m
    input_series:
      - series: 'highwater_step_end_bytes{run="leak",rank="0",trainer="a",device="cuda:0"}'
        values: >-
          1000e6+10e6x19 1200e6x14 1200e6+10e6x19 1400e6x14 1400e6+10e6x19 1600e6x14 1600e6+10e6x19 1800e6x14
      - series: 'highwater_step_end_bytes{run="warms up",rank="0",trainer="b",device="cuda:0"}'
        values: >-
          1000e6+10e6x19 1200e6x14 1200e6x104
    promql_expr_test:
      - eval_time: 95m
        expr: group by (alertname, run) (count_over_time(ALERTS{alertstate="firing"}[1d]))
        exp_samples:
          - {labels: '{alertname="HighwaterMemoryLeak",run="leak"}', value: 1}
      - eval_time: 139m
        expr: group by (alertname, run) (count_over_time(ALERTS{alertstate="firing"}[1d]))
        exp_samples:
          - {labels: '{alertname="HighwaterMemoryLeak",run="leak"}', value: 1}

  - name: a baseline that varies by 2 GiB with the batch
    interval: 1m
    input_series:
      # By chance, the lowest value of each ten minutes rises six times in a row.
      - series: 'highwater_step_end_bytes{run="flat",rank="0",trainer="a",device="cuda:0"}'
        values: >-
          17e8 19e8 13e8 22e8 25e8 10e8 19e8 18e8 18e8 17e8 22e8 27e8 19e8 11e8 17e8 10e8 25e8 25e8 22e8 21e8 15e8 13e8
          18e8 16e8 10e8 10e8 30e8 27e8 29e8 21e8 18e8 16e8 15e8 19e8 19e8 11e8 27e8 30e8 28e8 30e8 21e8 12e8 29e8 20e8
          31e8 12e8 23e8 25e8 20e8 19e8 17e8 25e8 18e8 13e8 27e8 13e8 30e8 21e8 17e8 31e8 19e8 28e8 19e8 26e8 16e8 14e8
          23e8 23e8 26e8 21e8 23e8 24e8 15e8 17e8 19e8 15e8 21e8 30e8 29e8 17e8 16e8 16e8 24e8 30e8 18e8 16e8 25e8 25e8
          27e8 24e8 20e8 14e8 31e8 16e8 12e8 10e8 23e8 31e8 20e8 27e8 30e8 24e8 18e8 15e8 21e8 10e8 23e8 28e8 26e8 22e8
          30e8 27e8 16e8 20e8 13e8 10e8 30e8 17e8 28e8 20e8
      # The same noise, on a leak of 200 MB a minute.
      - series: 'highwater_step_end_bytes{run="leak",rank="0",trainer="b",device="cuda:0"}'
        values: >-
          17e8 21e8 17e8 28e8 33e8 20e8 31e8 32e8 34e8 35e8 42e8 49e8 43e8 37e8 45e8 40e8 57e8 59e8 58e8 59e8 55e8 55e8
          62e8 62e8 58e8 60e8 82e8 81e8 85e8 79e8 78e8 78e8 79e8 85e8 87e8 81e8 99e8 104e8 104e8 108e8 101e8 94e8 113e8
          106e8 119e8 102e8 115e8 119e8 116e8 117e8 117e8 127e8 122e8 119e8 135e8 123e8 142e8 135e8 133e8 149e8 139e8
          150e8 143e8 152e8 144e8 144e8 155e8 157e8 162e8 159e8 163e8 166e8 159e8 163e8 167e8 165e8 173e8 184e8 185e8
          175e8 176e8 178e8 188e8 196e8 186e8 186e8 197e8 199e8 203e8 202e8 200e8 196e8 215e8 202e8 200e8 200e8 215e8
          225e8 216e8 225e8 230e8 226e8 222e8 221e8 229e8 220e8 235e8 242e8 242e8 240e8 250e8 249e8 240e8 246e8 241e8
          240e8 262e8 251e8 264e8 258e8
    promql_expr_test:
      - eval_time: 119m
        expr: group by (alertname, run) (count_over_time(ALERTS{alertstate="firing"}[1d]))
        exp_samples:
          - {labels: '{alertname="HighwaterMemoryLeak",run="leak"}', value: 1}

  - name: a slow leak in the same noise
    interval: 5m
    input_series:
      - series: 'highwater_step_end_bytes{run="flat",rank="0",trainer="a",device="cuda:0"}'
        values: >-
          18e8 28e8 29e8 17e8 13e8 20e8 15e8 19e8 24e8 10e8 11e8 21e8 12e8 19e8 20e8 10e8 20e8 19e8 20e8 14e8 30e8 23e8
          29e8 12e8 19e8 29e8 16e8 24e8 19e8 14e8 18e8 22e8 29e8 15e8 20e8 28e8 10e8 21e8 11e8 24e8 15e8 21e8 21e8 19e8
          28e8 13e8 24e8 16e8 23e8 16e8 13e8 11e8 11e8 11e8 15e8 29e8 14e8 29e8 11e8 27e8
      - series: 'highwater_step_end_bytes{run="leak",rank="0",trainer="b",device="cuda:0"}'
        values: >-
          180e7 287e7 304e7 191e7 158e7 235e7 192e7 239e7 296e7 163e7 180e7 287e7 204e7 281e7 298e7 205e7 312e7 309e7
          326e7 273e7 440e7 377e7 444e7 281e7 358e7 465e7 342e7 429e7 386e7 343e7 390e7 437e7 514e7 381e7 438e7 525e7
          352e7 469e7 376e7 513e7 430e7 497e7 504e7 491e7 588e7 445e7 562e7 489e7 566e7 503e7 480e7 467e7 474e7 481e7
          528e7 675e7 532e7 689e7 516e7 683e7
    promql_expr_test:
      - eval_time: 295m
        expr: group by (alertname, run) (count_over_time(ALERTS{alertstate="firing"}[1d]))
        exp_samples:
          - {labels: '{alertname="HighwaterMemoryLeak",run="leak"}', value: 1}
