rule_files: [../../../deploy/prometheus/alerts.yml]
tests:
  - interval: 1m
    input_series:
      # Each leaks 10 MiB a minute.
      - {series: 'highwater_process_resident_bytes{run="plots",rank="0",trainer="a",part="process"}', values: 1e9+10485760x90 stale}
      - {series: 'highwater_fault_bytes{run="plots",rank="0",trainer="a",device="cpu",kind="leak"}', values: 1e9x120}
      - {series: 'highwater_process_resident_bytes{run="list",rank="0",trainer="b",part="workers"}', values: 1e9+10485760x120}
      - {series: 'highwater_fault_bytes{run="list",rank="0",trainer="b",device="cpu",kind="leak"}', values: 1e9x120}
      - {series: 'highwater_outside_allocator_bytes{run="cupy",rank="0",trainer="c",device="cuda:0"}', values: 1e9+10485760x120}
      - {series: 'highwater_fault_bytes{run="cupy",rank="0",trainer="c",device="cuda:0",kind="leak"}', values: 1e9x120}
      # Pinned pages are resident too.
      - {series: 'highwater_process_resident_bytes{run="pinned",rank="0",trainer="d",part="pinned"}', values: 1e9+10485760x120}
      - {series: 'highwater_process_resident_bytes{run="pinned",rank="0",trainer="d",part="process"}', values: 1e9+10485760x120}
      - {series: 'highwater_fault_bytes{run="pinned",rank="0",trainer="d",device="cpu",kind="leak"}', values: 1e9x120}

      # The host's tensors leak, which is the other alert's business.
      - {series: 'highwater_process_resident_bytes{run="tensors",rank="0",trainer="e",part="process"}', values: 1e9+10485760x120}
      - {series: 'highwater_step_end_bytes{run="tensors",rank="0",trainer="e",device="cpu"}', values: 1e9+10485760x120}
      - {series: 'highwater_fault_bytes{run="tensors",rank="0",trainer="e",device="cpu",kind="leak"}', values: 1e9x120}

      # The trainer has found no leak.
      - {series: 'highwater_process_resident_bytes{run="fills a buffer",rank="0",trainer="f",part="process"}', values: 1e9+10485760x120}

      # These trainers have found a leak elsewhere, so only the shape of the curve keeps them quiet.
      - {series: 'highwater_process_resident_bytes{run="reads a mapped file",rank="0",trainer="g",part="mapped"}', values: 1e9+10485760x120}
      - {series: 'highwater_fault_bytes{run="reads a mapped file",rank="0",trainer="g",device="cpu",kind="leak"}', values: 1e9x120}
      - {series: 'highwater_process_resident_bytes{run="warm-up",rank="0",trainer="h",part="process"}', values: 1e9+1e8x25 35e8x100}
      - {series: 'highwater_fault_bytes{run="warm-up",rank="0",trainer="h",device="cpu",kind="leak"}', values: 1e9x120}
      - {series: 'highwater_process_resident_bytes{run="epochs",rank="0",trainer="i",part="workers"}', values: 1e8+1e8x14 1e8+1e8x14 1e8+1e8x14 1e8+1e8x14 1e8+1e8x14 1e8+1e8x14 1e8+1e8x14 1e8+1e8x14}
      - {series: 'highwater_fault_bytes{run="epochs",rank="0",trainer="i",device="cpu",kind="leak"}', values: 1e9x120}
      - {series: 'highwater_outside_allocator_bytes{run="starts NCCL",rank="0",trainer="j",device="cuda:0"}', values: 7e8x60 13e8x60}
      - {series: 'highwater_fault_bytes{run="starts NCCL",rank="0",trainer="j",device="cpu",kind="leak"}', values: 1e9x120}
      # A neighbour takes the room.
      - {series: 'highwater_outside_allocator_bytes{run="neighbour",rank="0",trainer="k",device="cuda:0"}', values: 7e8x120}
      - {series: 'highwater_headroom_bytes{run="neighbour",rank="0",trainer="k",device="cuda:0"}', values: 6e10-1e8x120}
      - {series: 'highwater_fault_bytes{run="neighbour",rank="0",trainer="k",device="cpu",kind="leak"}', values: 1e9x120}
    alert_rule_test:
      - eval_time: 55m
        alertname: HighwaterLeakOutsideTensors
        exp_alerts:
          - exp_labels: {severity: warning, run: plots, rank: "0", trainer: a, part: process}
            exp_annotations:
              summary: Run plots rank 0 leaks 600MiB an hour in its process on the host
              description: No tensor accounts for this memory. `highwater-report show` has the cure for its kind.
          - exp_labels: {severity: warning, run: list, rank: "0", trainer: b, part: workers}
            exp_annotations:
              summary: Run list rank 0 leaks 600MiB an hour in its worker processes
              description: No tensor accounts for this memory. `highwater-report show` has the cure for its kind.
          - exp_labels: {severity: warning, run: cupy, rank: "0", trainer: c, part: outside, device: "cuda:0"}
            exp_annotations:
              summary: Run cupy rank 0 leaks 600MiB an hour on cuda:0, outside its allocator
              description: No tensor accounts for this memory. `highwater-report show` has the cure for its kind.
          - exp_labels: {severity: warning, run: pinned, rank: "0", trainer: d, part: pinned}
            exp_annotations:
              summary: Run pinned rank 0 leaks 600MiB an hour of pinned memory
              description: No tensor accounts for this memory. `highwater-report show` has the cure for its kind.
    promql_expr_test:
      # It ends with its trainer.
      - {eval_time: 92m, expr: 'ALERTS{run="plots"}', exp_samples: []}
      - eval_time: 2h
        expr: group by (alertname, run, part) (count_over_time(ALERTS{alertstate="firing"}[1d]))
        exp_samples:
          - {labels: '{alertname="HighwaterLeakOutsideTensors",run="plots",part="process"}', value: 1}
          - {labels: '{alertname="HighwaterLeakOutsideTensors",run="list",part="workers"}', value: 1}
          - {labels: '{alertname="HighwaterLeakOutsideTensors",run="cupy",part="outside"}', value: 1}
          - {labels: '{alertname="HighwaterLeakOutsideTensors",run="pinned",part="pinned"}', value: 1}
          - {labels: '{alertname="HighwaterMemoryLeak",run="tensors"}', value: 1}
