# Highwater's alerts. docs/alerts.md says what to do about each.
#
# The rules follow three habits:
# - A recording rule holds an alert's condition. The alert then adds the labels of the job's owner,
#   and its `or` keeps the trainers that name no owner.
# - A summary looks up whatever can change while the alert lasts, such as a scope or a finding. If
#   that were a label, each change would start the alert again.
# - No rule compares a trainer's clock with the clock of Prometheus.
groups:
  # These rules share one group because each needs this evaluation's results of those above it.
  - name: highwater-trainers
    rules:
      - record: trainer:highwater_workload_info:group
        expr: group by (run, rank, trainer, workload_namespace, workload_pod, job_id, user) (highwater_workload_info)

      # The findings that are faults, with their scopes. A healthy job has the others too.
      - record: device:highwater_finding_bytes:faults
        expr: highwater_finding_bytes and on (run, rank, trainer, device, kind) highwater_fault_bytes

      # ---- Memory

      # Where the recent peak was. The last step names the place if it came close to that peak.
      # Otherwise the run's worst moment does, if it is recent.
      - record: device:highwater_step_peak_info:recent
        expr: |
          (
            highwater_step_peak_info
            and on (run, rank, trainer, device) highwater_step_peak_bytes > 0.95 * highwater_recent_peak_bytes
          )
          or on (run, rank, trainer, device) (
            highwater_lifetime_peak_info
            and on (run, rank, trainer, device) highwater_lifetime_peak_bytes == highwater_recent_peak_bytes
          )

      - record: device:highwater_headroom:low_ratio
        expr: (highwater_headroom_bytes or highwater_margin_bytes) / highwater_capacity_bytes < 0.05

      - alert: HighwaterNearOutOfMemory
        expr: |
          device:highwater_headroom:low_ratio
            * on (run, rank, trainer) group_left (workload_namespace, workload_pod, job_id, user) trainer:highwater_workload_info:group
          or on (run, rank, trainer) device:highwater_headroom:low_ratio
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: >-
            Run {{ $labels.run }} rank {{ $labels.rank }} has {{ $value | humanizePercentage }}
            of {{ $labels.device }} left at its peak
            {{- range printf "topk(1, device:highwater_step_peak_info:recent{trainer=%q,device=%q})" $labels.trainer $labels.device | query }}
            {{- with .Labels.scope }} in {{ . }}{{ end }} ({{ .Labels.phase }}){{ end }}
            {{- range printf "topk(1, device:highwater_finding_bytes:faults{trainer=%q,device=%q})" $labels.trainer $labels.device | query }}.
            Leading fault: {{ .Labels.kind }}, {{ .Value | humanize1024 }}B{{ with .Labels.scope }} in {{ . }}{{ end }}{{ with .Labels.phase }} ({{ . }}){{ end }}{{ end }}
          description: One larger batch could end the job. Lower the peak, or move a neighbour off the device.

      # The baseline is the least that any step of a window left allocated. A leak raises it in three
      # windows in a row, where a single jump raises it once. A baseline that varies with the batch
      # also does that now and then, so the newest window must lie above the whole of the oldest.
      - record: device:highwater_step_end_bytes:min10m
        expr: min_over_time(highwater_step_end_bytes[10m])

      - record: device:highwater_step_end_bytes:rise_per_hour10m
        expr: |
          2 * (device:highwater_step_end_bytes:min10m - device:highwater_step_end_bytes:min10m offset 30m)
          and device:highwater_step_end_bytes:min10m - device:highwater_step_end_bytes:min10m offset 10m > 2^20
          and device:highwater_step_end_bytes:min10m offset 10m - device:highwater_step_end_bytes:min10m offset 20m > 2^20
          and device:highwater_step_end_bytes:min10m offset 20m - device:highwater_step_end_bytes:min10m offset 30m > 2^20
          and device:highwater_step_end_bytes:min10m > max_over_time(highwater_step_end_bytes[10m] offset 30m)
          and highwater_step_end_bytes offset 40m

      # Longer windows bridge the pauses in which a job evaluates and finishes no step.
      - record: device:highwater_step_end_bytes:min20m
        expr: min_over_time(highwater_step_end_bytes[20m])

      - record: device:highwater_step_end_bytes:rise_per_hour20m
        expr: |
          device:highwater_step_end_bytes:min20m - device:highwater_step_end_bytes:min20m offset 60m
          and device:highwater_step_end_bytes:min20m - device:highwater_step_end_bytes:min20m offset 20m > 2^20
          and device:highwater_step_end_bytes:min20m offset 20m - device:highwater_step_end_bytes:min20m offset 40m > 2^20
          and device:highwater_step_end_bytes:min20m offset 40m - device:highwater_step_end_bytes:min20m offset 60m > 2^20
          and device:highwater_step_end_bytes:min20m > max_over_time(highwater_step_end_bytes[20m] offset 60m)
          and highwater_step_end_bytes offset 80m

      # An hour has enough samples to compare with the median, which finds a slower leak in the same noise.
      - record: device:highwater_step_end_bytes:min1h
        expr: min_over_time(highwater_step_end_bytes[1h])

      - record: device:highwater_step_end_bytes:rise_per_hour1h
        expr: |
          (device:highwater_step_end_bytes:min1h - device:highwater_step_end_bytes:min1h offset 3h) / 3
          and device:highwater_step_end_bytes:min1h - device:highwater_step_end_bytes:min1h offset 1h > 2^20
          and device:highwater_step_end_bytes:min1h offset 1h - device:highwater_step_end_bytes:min1h offset 2h > 2^20
          and device:highwater_step_end_bytes:min1h offset 2h - device:highwater_step_end_bytes:min1h offset 3h > 2^20
          and device:highwater_step_end_bytes:min1h > quantile_over_time(0.5, highwater_step_end_bytes[1h] offset 3h)
          and highwater_step_end_bytes offset 4h

      - record: device:highwater_step_end_bytes:rise_per_hour
        expr: |
          device:highwater_step_end_bytes:rise_per_hour10m
          or device:highwater_step_end_bytes:rise_per_hour20m
          or device:highwater_step_end_bytes:rise_per_hour1h

      - record: device:highwater_step_end_bytes:leak_per_hour
        expr: |
          device:highwater_step_end_bytes:rise_per_hour
          and highwater_step_end_bytes
          unless highwater_margin_bytes > 24 * 7 * device:highwater_step_end_bytes:rise_per_hour
          unless on (trainer, device) highwater_probe_info{probe="rss"}

      - alert: HighwaterMemoryLeak
        expr: |
          device:highwater_step_end_bytes:leak_per_hour
            * on (run, rank, trainer) group_left (workload_namespace, workload_pod, job_id, user) trainer:highwater_workload_info:group
          or on (run, rank, trainer) device:highwater_step_end_bytes:leak_per_hour
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: >-
            Run {{ $labels.run }} rank {{ $labels.rank }} leaks {{ $value | humanize1024 }}B an hour
            on {{ $labels.device }}
            {{- range printf "topk(1, device:highwater_finding_bytes:faults{trainer=%q,device=%q,kind='leak'})" $labels.trainer $labels.device | query }}.
            Leading fault: {{ .Labels.kind }}, {{ .Value | humanize1024 }}B{{ with .Labels.scope }} in {{ . }}{{ end }}{{ with .Labels.phase }} ({{ . }}){{ end }}{{ end }}
          description: Each step leaves more allocated than the one before. Look for tensors that are kept across steps.

      # The memory that no tensor accounts for. Pages of mapped files come and go as the kernel likes.
      - record: part:highwater_outside_tensors:bytes
        expr: |
          highwater_process_resident_bytes{part!="mapped"}
          or label_replace(highwater_outside_allocator_bytes, "part", "outside", "", "")

      - record: part:highwater_outside_tensors:min10m
        expr: min_over_time(part:highwater_outside_tensors:bytes[10m])

      # The trainer has to confirm it, since only it can tell a leak from a buffer that fills.
      - record: part:highwater_outside_tensors:rise_per_hour
        expr: |
          2 * (part:highwater_outside_tensors:min10m - part:highwater_outside_tensors:min10m offset 30m)
          and part:highwater_outside_tensors:min10m - part:highwater_outside_tensors:min10m offset 10m > 2^24
          and part:highwater_outside_tensors:min10m offset 10m - part:highwater_outside_tensors:min10m offset 20m > 2^24
          and part:highwater_outside_tensors:min10m offset 20m - part:highwater_outside_tensors:min10m offset 30m > 2^24
          and part:highwater_outside_tensors:bytes offset 40m
          and part:highwater_outside_tensors:bytes
          and on (run, rank, trainer) highwater_fault_bytes{kind="leak"}

      # The host's tensors and pinned memory are part of the process's memory, and have their own alerts.
      - record: part:highwater_outside_tensors:leak_per_hour
        expr: |
          part:highwater_outside_tensors:rise_per_hour
          unless (
            part:highwater_outside_tensors:rise_per_hour{part="process"} < on (run, rank, trainer) group_left () 2 * max by (run, rank, trainer) (
              device:highwater_step_end_bytes:leak_per_hour{device="cpu"}
              or part:highwater_outside_tensors:rise_per_hour{part="pinned"}
            )
          )

      - alert: HighwaterLeakOutsideTensors
        expr: |
          part:highwater_outside_tensors:leak_per_hour
            * on (run, rank, trainer) group_left (workload_namespace, workload_pod, job_id, user) trainer:highwater_workload_info:group
          or on (run, rank, trainer) part:highwater_outside_tensors:leak_per_hour
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: >-
            Run {{ $labels.run }} rank {{ $labels.rank }} leaks {{ $value | humanize1024 }}B an hour
            {{ if eq $labels.part "outside" }}on {{ $labels.device }}, outside its allocator
            {{- else if eq $labels.part "workers" }}in its worker processes
            {{- else if eq $labels.part "pinned" }}of pinned memory
            {{- else }}in its process on the host{{ end }}
          description: No tensor accounts for this memory. `highwater-report show` has the cure for its kind.

      - record: trainer:highwater_evaluating:group
        expr: group by (run, rank, trainer) (max_over_time(highwater_running_info{phase="eval"}[5m]))

      # The peak of training alone, because often only one rank evaluates. It is the last step's peak,
      # or that of its other phases if an evaluation inside it made the peak. A trainer that has
      # finished no step has only its recent peak.
      - record: device:highwater_peak_bytes:without_evaluation
        expr: |
          (highwater_step_peak_bytes unless ignoring (scope, phase) highwater_step_peak_info{phase="eval"})
          or max without (phase) (highwater_phase_peak_bytes{phase!="eval"})
          or (highwater_recent_peak_bytes unless on (run, rank, trainer) trainer:highwater_evaluating:group)

      # A trainer's GPUs, or the host if it has none.
      - record: device:highwater_recent_peak_bytes:training
        expr: |
          max_over_time(device:highwater_peak_bytes:without_evaluation[5m])
          and (highwater_recent_peak_bytes{device!="cpu"} or on (run, rank, trainer) highwater_recent_peak_bytes)

      - record: run:highwater_recent_peak_bytes:median
        expr: quantile by (run) (0.5, max by (run, rank) (device:highwater_recent_peak_bytes:training))

      - record: device:highwater_recent_peak_bytes:skew_ratio
        expr: |
          device:highwater_recent_peak_bytes:training / on (run) group_left () run:highwater_recent_peak_bytes:median - 1 > 0.2
          and device:highwater_recent_peak_bytes:training - on (run) group_left () run:highwater_recent_peak_bytes:median > 256 * 2^20

      - alert: HighwaterRankSkew
        expr: |
          device:highwater_recent_peak_bytes:skew_ratio
            * on (run, rank, trainer) group_left (workload_namespace, workload_pod, job_id, user) trainer:highwater_workload_info:group
          or on (run, rank, trainer) device:highwater_recent_peak_bytes:skew_ratio
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: >-
            Run {{ $labels.run }} rank {{ $labels.rank }} peaks {{ $value | humanizePercentage }} above the median rank
            {{- range printf "topk(1, device:highwater_step_peak_info:recent{trainer=%q,device=%q})" $labels.trainer $labels.device | query }}
            {{- with .Labels.scope }} in {{ . }}{{ end }} ({{ .Labels.phase }}){{ end }}
            {{- range printf "topk(1, device:highwater_finding_bytes:faults{trainer=%q,device=%q})" $labels.trainer $labels.device | query }}.
            Leading fault: {{ .Labels.kind }}, {{ .Value | humanize1024 }}B{{ with .Labels.scope }} in {{ . }}{{ end }}{{ with .Labels.phase }} ({{ . }}){{ end }}{{ end }}
          description: This rank will run out of memory first. Compare its scopes with another rank's.

      # increase() would miss rejections that came before the first scrape.
      - record: trainer:highwater_tensor_transitions_rejected:recent
        expr: |
          highwater_tensor_transitions_rejected_total > 0
          unless highwater_tensor_transitions_rejected_total{from="ready_for_reduce", to="hold_after_backward"}
          unless highwater_tensor_transitions_rejected_total
            == last_over_time(highwater_tensor_transitions_rejected_total[1h] offset 15m)

      - alert: HighwaterTransitionRejected
        expr: |
          trainer:highwater_tensor_transitions_rejected:recent
            * on (run, rank, trainer) group_left (workload_namespace, workload_pod, job_id, user) trainer:highwater_workload_info:group
          or on (run, rank, trainer) trainer:highwater_tensor_transitions_rejected:recent
        labels:
          severity: warning
        annotations:
          summary: >-
            Run {{ $labels.run }} rank {{ $labels.rank }} asked a tensor to go
            from {{ $labels.from }} to {{ $labels.to }}, which is not allowed
          description: The code that drives the chunks calls them out of order. The tensor kept its state.

      # ---- Deaths. Their alerts drop the `trainer` label, so that a crash loop is one alert.

      - record: trainer:highwater_exit_timestamp_seconds:with_owner
        expr: |
          highwater_trainer_exit_timestamp_seconds
            * on (run, rank, trainer) group_left (workload_namespace, workload_pod, job_id, user) trainer:highwater_workload_info:group
          or on (run, rank, trainer) highwater_trainer_exit_timestamp_seconds

      # The faults of a dead trainer: those of the device that ran out, if one did.
      - record: trainer:highwater_finding_bytes:at_exit
        expr: |
          (
            device:highwater_finding_bytes:faults and on (run, rank, trainer, device) highwater_last_oom_requested_bytes
            or on (run, rank, trainer) device:highwater_finding_bytes:faults
          )
          * on (run, rank, trainer) group_left (reason)
            group by (run, rank, trainer, reason) (highwater_trainer_exit_timestamp_seconds)

      - alert: HighwaterDiedOutOfMemory
        expr: count without (trainer, reason) (trainer:highwater_exit_timestamp_seconds:with_owner{reason="oom"})
        labels:
          severity: critical
        annotations:
          summary: >-
            Run {{ $labels.run }} rank {{ $labels.rank }} died out of memory
            {{- with $labels.scope }} in {{ . }}{{ end }}{{ with $labels.phase }} ({{ . }}){{ end }}
            {{- range printf "topk(1, trainer:highwater_finding_bytes:at_exit{run=%q,rank=%q,instance=%q,reason='oom'})" $labels.run $labels.rank $labels.instance | query }}.
            Leading fault: {{ .Labels.kind }}, {{ .Value | humanize1024 }}B{{ with .Labels.scope }} in {{ . }}{{ end }}{{ with .Labels.phase }} ({{ . }}){{ end }}{{ end }}
          description: Run `highwater-report show` on its folder in the status directory of {{ $labels.instance }}.

      - alert: HighwaterKilled
        expr: count without (trainer, reason) (trainer:highwater_exit_timestamp_seconds:with_owner{reason="killed"})
        labels:
          severity: warning
        annotations:
          summary: >-
            Run {{ $labels.run }} rank {{ $labels.rank }} was killed
            {{- with $labels.scope }} in {{ . }}{{ end }}{{ with $labels.phase }} ({{ . }}){{ end }}
            {{- range printf "topk(1, trainer:highwater_finding_bytes:at_exit{run=%q,rank=%q,instance=%q,reason='killed'})" $labels.run $labels.rank $labels.instance | query }}.
            Leading fault: {{ .Labels.kind }}, {{ .Value | humanize1024 }}B{{ with .Labels.scope }} in {{ . }}{{ end }}{{ with .Labels.phase }} ({{ . }}){{ end }}{{ end }}
          description: It left no word. Check the scheduler, and the kernel log of {{ $labels.instance }} for the host's OOM killer.

      - alert: HighwaterFailed
        expr: |
          count without (trainer) (
            trainer:highwater_exit_timestamp_seconds:with_owner{reason=~"error|panic"}
            or trainer:highwater_exit_timestamp_seconds:with_owner{reason="unknown"}
              and on (run, rank, trainer) highwater_trainer_exit_code != 0
          )
        labels:
          severity: warning
        annotations:
          summary: >-
            Run {{ $labels.run }} rank {{ $labels.rank }}
            {{ if eq $labels.reason "panic" }}panicked{{ else }}ended with an error{{ end }}
            {{- with $labels.scope }} in {{ . }}{{ end }}{{ with $labels.phase }} ({{ . }}){{ end }}
          description: Read the job's log, or run `highwater-report show` on its folder in the status directory of {{ $labels.instance }}.

      # ---- Progress

      - record: trainer:highwater_idle:seconds
        expr: |
          highwater_status_timestamp_seconds
          - (highwater_last_activity_timestamp_seconds or highwater_start_timestamp_seconds)

      - record: trainer:highwater_since_last_step:seconds
        expr: |
          highwater_status_timestamp_seconds
          - (highwater_last_step_timestamp_seconds or highwater_start_timestamp_seconds)

      # A rank that has left off training for some other work, such as saving a checkpoint.
      - record: trainer:highwater_between_steps:group
        expr: |
          group by (run, rank, trainer) (
            highwater_world_size > 1
            unless trainer:highwater_since_last_step:seconds < 5 * 60
            unless on (run, rank, trainer) highwater_running_info{phase!="other"}
          )

      # The trainers that may be silent, and that other ranks may wait for. After two silent hours of
      # evaluation, or 20 silent minutes of other work, a trainer counts as hung all the same.
      - record: trainer:highwater_busy:group
        expr: |
          trainer:highwater_evaluating:group
            and on (run, rank, trainer) trainer:highwater_idle:seconds < 2 * 3600
          or max_over_time(trainer:highwater_between_steps:group[3m])
            and on (run, rank, trainer) trainer:highwater_idle:seconds < 20 * 60

      - record: trainer:highwater_steps:busy
        expr: highwater_steps_total and on (run, rank, trainer) trainer:highwater_busy:group

      # Jobs can share a name, so not every trainer of a run waits for a busy one. A lone trainer
      # waits for no other. Where a run has some rank twice, only the trainers that stopped at the
      # busy trainer's step belong to its job.
      - record: trainer:highwater_waiting:group
        expr: |
          group by (run, rank, trainer) (
            trainer:highwater_idle:seconds
            and on (run) (trainer:highwater_busy:group unless on (run, rank, trainer) highwater_world_size == 1)
            unless highwater_world_size == 1
            unless (
              (
                highwater_steps_total > on (run) group_left () max by (run) (trainer:highwater_steps:busy) + 1
                or highwater_steps_total < on (run) group_left () min by (run) (trainer:highwater_steps:busy) - 1
              )
              and on (run) count by (run, rank) (trainer:highwater_idle:seconds) > 1
            )
          )

      - record: trainer:highwater_idle:unexplained_seconds
        expr: |
          trainer:highwater_idle:seconds
          unless on (run, rank, trainer) (trainer:highwater_busy:group or trainer:highwater_waiting:group)

      - record: trainer:highwater_idle:stalled_seconds
        expr: |
          trainer:highwater_idle:unexplained_seconds > 10 * 60
          and trainer:highwater_idle:unexplained_seconds > 3 * highwater_last_step_duration_seconds

      - alert: HighwaterStalled
        expr: |
          trainer:highwater_idle:stalled_seconds
            * on (run, rank, trainer) group_left (workload_namespace, workload_pod, job_id, user) trainer:highwater_workload_info:group
          or on (run, rank, trainer) trainer:highwater_idle:stalled_seconds
        labels:
          severity: critical
        annotations:
          summary: >-
            Run {{ $labels.run }} rank {{ $labels.rank }} has stood still for {{ $value | humanizeDuration }}
            {{- range printf "topk(1, highwater_running_info{trainer=%q,scope!=''})" $labels.trainer | query }}
            in {{ .Labels.scope }} ({{ .Labels.phase }}){{ end }}
          description: The process lives, but no step or scope begins or ends. Look for the rank that the others wait for.

      - record: trainer:highwater_idle:stalled_at_start_seconds
        expr: trainer:highwater_idle:unexplained_seconds > 30 * 60 and highwater_steps_total == 0

      - alert: HighwaterStalledBeforeFirstStep
        expr: |
          trainer:highwater_idle:stalled_at_start_seconds
            * on (run, rank, trainer) group_left (workload_namespace, workload_pod, job_id, user) trainer:highwater_workload_info:group
          or on (run, rank, trainer) trainer:highwater_idle:stalled_at_start_seconds
        labels:
          severity: critical
        annotations:
          summary: >-
            Run {{ $labels.run }} rank {{ $labels.rank }} has finished no step, and has stood still
            for {{ $value | humanizeDuration }}
            {{- range printf "topk(1, highwater_running_info{trainer=%q,scope!=''})" $labels.trainer | query }}
            in {{ .Labels.scope }} ({{ .Labels.phase }}){{ end }}
          description: Check that all ranks have met, and that the data and the checkpoint can be read.

      - record: trainer:highwater_failures:increase5m
        expr: max without (device, uuid) (increase(highwater_failed_steps_total[5m]) or increase(highwater_oom_total[5m])) > 0

      # A trainer that catches the error outside its step finishes no step. One that catches it inside
      # finishes steps that never reach the optimizer.
      - record: trainer:highwater_failures:every_step
        expr: |
          trainer:highwater_failures:increase5m
          and (
            increase(highwater_steps_total[5m]) == 0
              unless trainer:highwater_since_last_step:seconds < 3 * highwater_last_step_duration_seconds
            or 0.9 * increase(highwater_steps_total[5m]) < trainer:highwater_failures:increase5m
              and on (run, rank, trainer) highwater_phase_peak_bytes{phase="forward"}
              unless on (run, rank, trainer) highwater_phase_peak_bytes{phase="optimizer"}
          )
          unless on (run, rank, trainer) trainer:highwater_evaluating:group

      - alert: HighwaterEveryStepFails
        expr: |
          trainer:highwater_failures:every_step
            * on (run, rank, trainer) group_left (workload_namespace, workload_pod, job_id, user) trainer:highwater_workload_info:group
          or on (run, rank, trainer) trainer:highwater_failures:every_step
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: >-
            Run {{ $labels.run }} rank {{ $labels.rank }} fails in every step
            {{- range printf "topk(1, highwater_last_oom_timestamp_seconds{trainer=%q} and on (trainer, device) increase(highwater_oom_total[5m]) > 0)" $labels.trainer | query }},
            out of memory{{ with .Labels.scope }} in {{ . }}{{ end }} ({{ .Labels.phase }}){{ end }}
            {{- range printf "topk(1, device:highwater_finding_bytes:faults{trainer=%q})" $labels.trainer | query }}.
            Leading fault: {{ .Labels.kind }}, {{ .Value | humanize1024 }}B{{ with .Labels.scope }} in {{ . }}{{ end }}{{ with .Labels.phase }} ({{ . }}){{ end }}{{ end }}
          description: The trainer catches the error and goes on, so the job runs but learns nothing.

      # Something is active, so this is no stall. For example, a thread polls while the training thread hangs.
      - record: trainer:highwater_since_last_step:overdue_seconds
        expr: |
          trainer:highwater_since_last_step:seconds > 30 * 60
          and trainer:highwater_since_last_step:seconds > 3 * highwater_last_step_duration_seconds
          and trainer:highwater_idle:seconds < 5 * 60
          unless trainer:highwater_failures:every_step
          unless on (run, rank, trainer) max_over_time(highwater_running_info{phase="eval"}[30m])
          unless (highwater_world_size > 1 and on (run) max_over_time(highwater_running_info{phase="eval"}[30m]))

      - alert: HighwaterNoStepFinishes
        expr: |
          trainer:highwater_since_last_step:overdue_seconds
            * on (run, rank, trainer) group_left (workload_namespace, workload_pod, job_id, user) trainer:highwater_workload_info:group
          or on (run, rank, trainer) trainer:highwater_since_last_step:overdue_seconds
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: >-
            Run {{ $labels.run }} rank {{ $labels.rank }} is active, but has finished no step
            for {{ $value | humanizeDuration }}
          description: Scopes still begin and end. Check whether the training thread hangs while another thread works.

      # The ranks that are alive, and those that ended without an error after the oldest of these began.
      - record: rank:highwater_accounted_for:group
        expr: |
          group by (run, rank) (
            highwater_world_size
            or last_over_time(highwater_trainer_exit_timestamp_seconds{reason=~"finished|unknown"}[6h])
                > on (run) group_left () min by (run) (highwater_start_timestamp_seconds)
              unless on (run, rank, trainer) last_over_time(highwater_trainer_exit_code[6h]) != 0
          )

      - record: run:highwater_ranks:missing
        expr: max by (run) (highwater_world_size) - count by (run) (rank:highwater_accounted_for:group) > 0

      - alert: HighwaterRankMissing
        expr: |
          run:highwater_ranks:missing
            * on (run) group_right () group by (run, workload_namespace, job_id, user) (
              trainer:highwater_workload_info:group and on (run, rank, trainer) highwater_world_size > 1
            )
          or on (run) run:highwater_ranks:missing
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: >-
            Run {{ $labels.run }} is missing {{ $value }} of its ranks
            {{- range $i, $gone := printf "group by (rank) (last_over_time(highwater_status_timestamp_seconds{run=%[1]q}[6h]) > scalar(min(highwater_start_timestamp_seconds{run=%[1]q}))) unless on (rank) rank:highwater_accounted_for:group{run=%[1]q}" $labels.run | query | sortByLabel "rank" }}
            {{- if lt $i 8 }}, rank {{ $gone | label "rank" }}{{ end }}{{ end }}
          description: A rank died, never started, or is on a node that Prometheus can't scrape.

      - record: trainer:highwater_status_timestamp_seconds:frozen
        expr: |
          highwater_status_timestamp_seconds == highwater_status_timestamp_seconds offset 3m
          and count_over_time(highwater_status_timestamp_seconds[3m]) > 1

      - alert: HighwaterStatusStale
        expr: |
          trainer:highwater_status_timestamp_seconds:frozen
            * on (run, rank, trainer) group_left (workload_namespace, workload_pod, job_id, user) trainer:highwater_workload_info:group
          or on (run, rank, trainer) trainer:highwater_status_timestamp_seconds:frozen
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: Run {{ $labels.run }} rank {{ $labels.rank }} has stopped writing its status
          description: Its figures are out of date. The process is suspended, or the status directory of {{ $labels.instance }} is full.

  - name: highwater-nodes
    rules:
      # An exporter that starts after the fault can't learn the GPU's UUID, so this rule looks it up in earlier scrapes.
      - alert: HighwaterGpuNotAnswering
        expr: |
          highwater_gpu_up == 0
          or (
            last_over_time(highwater_gpu_up{uuid!~"MIG-.*"}[6h])
            unless highwater_gpu_up
            and ignoring (uuid, collector) highwater_scrape_collector_success{collector="gpu"} == 0
          )
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: >-
            {{ $labels.uuid }} on {{ $labels.instance }} is not answering
            {{- range printf "group by (run, rank) (last_over_time(highwater_capacity_bytes{uuid=%q}[15m]))" $labels.uuid | query | sortByLabel "run" }},
            used by run {{ . | label "run" }} rank {{ . | label "rank" }}{{ end }}
          description: NVML fails or hangs for it. Check `nvidia-smi`, and the kernel log for Xid errors.

      - alert: HighwaterStatusUnreadable
        expr: highwater_status_files_skipped > 0
        for: 15m
        labels:
          severity: info
        annotations:
          summary: The exporter on {{ $labels.instance }} skips {{ $value }} of its status folders ({{ $labels.reason }})
          description: Those trainers are in no dashboard and no alert.

      - alert: HighwaterNvmlLeftPaused
        expr: group without () (highwater_nvml_paused)
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: The exporter on {{ $labels.instance }} has read no GPU for an hour, because NVML is paused
          description: If the maintenance is over, remove `.pause-nvml` from the node's status directory.
