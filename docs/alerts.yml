# Alert rules for the metrics of `gputop serve`. Name this file under `rule_files` in prometheus.yml.
# Users and jobs are in annotations: as labels, they would restart an alert whenever a job came or went.
groups:
  - name: gputop
    rules:
      - alert: GpuStalled
        expr: gputop_gpu_state{state="stalled"} == 1
        for: 5m  # the ranks of a healthy job may spin for minutes while one writes a checkpoint
        labels:
          severity: warning
        annotations:
          summary: >-
            GPU {{ $labels.gpu }} on {{ $labels.hostname }} looks stalled
            {{- range printf "gputop_gpu_processes{hostname=%q,uuid=%q}" $labels.hostname $labels.uuid
                | query | sortByLabel "job_id" }}
            {{- with .Labels.user }}, user {{ . }}{{ end }}{{ with or .Labels.slurm_id .Labels.job_id }}, job {{ . }}{{ end }}
            {{- with .Labels.job_namespace }} in {{ . }}{{ end }}{{ end }}
          description: It is fully utilised, but draws little power and moves no data. Look for a dead peer.

      # After a restart the driver may not list a lost GPU at all. So this also fires for a GPU that has had
      # no state since it was lost, and for one that a working node no longer has.
      - alert: GpuLost
        expr: |
          gputop_gpu_state{state="lost"} == 1
          or (last_over_time(gputop_gpu_state{state="lost",uuid!=""}[1d]) == 1
            unless on (uuid) gputop_gpu_state{state="lost"})
          or (last_over_time(gputop_gpu_state{state="lost",uuid!=""}[1d])
            unless on (uuid) gputop_gpu_state{state="lost"}
            and on (hostname) gputop_sampler_up == 1)
        for: 1m
        labels:
          severity: critical
        annotations:
          # Jobs often die with the GPU, so this and the next name those of the last 10 minutes.
          summary: >-
            GPU {{ $labels.gpu }} on {{ $labels.hostname }} is lost
            {{- range printf "last_over_time(gputop_gpu_processes{hostname=%q,uuid=%q}[10m])" $labels.hostname $labels.uuid
                | query | sortByLabel "job_id" }}
            {{- with .Labels.user }}, user {{ . }}{{ end }}{{ with or .Labels.slurm_id .Labels.job_id }}, job {{ . }}{{ end }}
            {{- with .Labels.job_namespace }} in {{ . }}{{ end }}{{ end }}
          description: It is off the bus, or does not answer. Drain the node, and read its kernel log.

      - alert: GpuFault
        expr: gputop_gpu_state{state="fault"} == 1
        labels:
          severity: critical
        annotations:
          summary: >-
            GPU {{ $labels.gpu }} on {{ $labels.hostname }} has a fault
            {{- range printf "last_over_time(gputop_gpu_processes{hostname=%q,uuid=%q}[10m])" $labels.hostname $labels.uuid
                | query | sortByLabel "job_id" }}
            {{- with .Labels.user }}, user {{ . }}{{ end }}{{ with or .Labels.slurm_id .Labels.job_id }}, job {{ . }}{{ end }}
            {{- with .Labels.job_namespace }} in {{ . }}{{ end }}{{ end }}
          description: The driver asks for a reset, or it has a hardware Xid, uncorrected ECC errors or a failed row remap. Run `gputop status` there.

      - alert: GpuLockLeftBehind
        expr: gputop_gpu_lock_info{status="left_behind"} == 1
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: >-
            GPU {{ $labels.gpu }} on {{ $labels.hostname }} has a lock left behind
            {{- with $labels.user }} by {{ . }}{{ end }}
          description: Its holder died before it could put the settings back. Run `gputop unlock` there.

      # The rules above cannot fire for a node that says nothing.
      - alert: GputopSilent
        expr: |
          max by (instance, hostname) (last_over_time(gputop_sampler_up[6h]))
            unless on (instance) gputop_sampler_up == 1
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: gputop on {{ $labels.hostname }} gives no readings
          description: The node or its exporter is down, or the exporter has stopped sampling.
