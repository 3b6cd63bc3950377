rule_files: [../../docs/alerts.yml]
evaluation_interval: 1m
tests:
  - name: a stall fires once it has lasted, a short one never does, and work ends it
    interval: 1m
    input_series:
      - {series: 'gputop_gpu_state{hostname="a",gpu="0",state="stalled"}', values: 0 1x7 0}
      - {series: 'gputop_gpu_state{hostname="a",gpu="1",state="stalled"}', values: 0 1x2 0 1x2 0 0}
      - {series: 'gputop_gpu_state{hostname="a",gpu="2",state="busy"}', values: 1x9}
    alert_rule_test:
      - {alertname: GpuStalled, eval_time: 5m}
      - alertname: GpuStalled
        eval_time: 7m
        exp_alerts:
          - exp_labels: {hostname: a, gpu: "0", state: stalled, severity: warning}
            exp_annotations:
              summary: GPU 0 on a looks stalled
              description: It is fully utilised, but draws little power and moves no data. Look for a dead peer.
      - {alertname: GpuStalled, eval_time: 9m}

  - name: a lost GPU fires, but not one that was slow to answer once
    interval: 1m
    input_series:
      - {series: 'gputop_gpu_state{hostname="a",gpu="0",state="lost"}', values: 0 1 1}
      - {series: 'gputop_gpu_state{hostname="a",gpu="1",state="lost"}', values: 0 0 1}
    alert_rule_test:
      - alertname: GpuLost
        eval_time: 2m
        exp_alerts:
          - exp_labels: {hostname: a, gpu: "0", state: lost, severity: critical}
            exp_annotations:
              summary: GPU 0 on a is lost
              description: It is off the bus, or does not answer. Drain the node, and read its kernel log.

  - name: a fault fires at once
    interval: 1m
    input_series:
      - {series: 'gputop_gpu_state{hostname="a",gpu="3",state="fault"}', values: 0 1}
    alert_rule_test:
      - {alertname: GpuFault, eval_time: 0m}
      - alertname: GpuFault
        eval_time: 1m
        exp_alerts:
          - exp_labels: {hostname: a, gpu: "3", state: fault, severity: critical}
            exp_annotations:
              summary: GPU 3 on a has a fault
              description: The driver asks for a reset, or it has a hardware Xid, uncorrected ECC errors or a failed row remap. Run `gputop status` there.

  - name: only a lock left behind fires, until it is unlocked
    interval: 1m
    input_series:
      - {series: 'gputop_gpu_lock_info{hostname="a",gpu="0",status="left_behind"}', values: 1x3 stale}
      - {series: 'gputop_gpu_lock_info{hostname="a",gpu="1",status="held"}', values: 1x4}
      - {series: 'gputop_gpu_lock_info{hostname="a",gpu="2",status="kept"}', values: 1x4}
    alert_rule_test:
      - alertname: GpuLockLeftBehind
        eval_time: 3m
        exp_alerts:
          - exp_labels: {hostname: a, gpu: "0", status: left_behind, severity: warning}
            exp_annotations:
              summary: GPU 0 on a has a lock left behind
              description: Its holder died before it could put the settings back. Run `gputop unlock` there.
      - {alertname: GpuLockLeftBehind, eval_time: 4m}

  - name: a node that vanishes or stops sampling fires, and a healthy one does not
    interval: 1m
    input_series:
      - {series: 'gputop_sampler_up{instance="a:19400",hostname="a"}', values: 1 stale}
      - {series: 'gputop_sampler_up{instance="b:19400",hostname="b"}', values: 1 0x9}
      - {series: 'gputop_sampler_up{instance="c:19400",hostname="c"}', values: 1x10}
    alert_rule_test:
      - {alertname: GputopSilent, eval_time: 2m}
      - alertname: GputopSilent
        eval_time: 10m
        exp_alerts:
          - exp_labels: {instance: "a:19400", hostname: a, severity: warning}
            exp_annotations:
              summary: gputop on a gives no readings
              description: &silent The node or its exporter is down, or the exporter has stopped sampling.
          - exp_labels: {instance: "b:19400", hostname: b, severity: warning}
            exp_annotations: {summary: gputop on b gives no readings, description: *silent}

  - name: alerts name users and jobs, and a job that comes or goes does not restart them
    interval: 1m
    input_series:
      - {series: 'gputop_gpu_state{hostname="a",gpu="0",uuid="u0",state="stalled"}', values: 1x6}
      - {series: 'gputop_gpu_processes{hostname="a",gpu="0",uuid="u0",user="ana",job_id="slurm:41",slurm_id="41_8"}', values: 1x6}
      - {series: 'gputop_gpu_processes{hostname="a",gpu="0",uuid="u0",job_id="pod:p",job_namespace="ml"}', values: _x4 1x2}
      - {series: 'gputop_gpu_state{hostname="a",gpu="1",uuid="u1",state="fault"}', values: 0x2 1x4}
      - {series: 'gputop_gpu_processes{hostname="a",gpu="1",uuid="u1",user="bo"}', values: 1x2 stale}
      - {series: 'gputop_gpu_lock_info{hostname="a",gpu="1",status="left_behind",user="cy"}', values: 1x6}
    alert_rule_test:
      - alertname: GpuStalled
        eval_time: 6m
        exp_alerts:
          - exp_labels: {hostname: a, gpu: "0", uuid: u0, state: stalled, severity: warning}
            exp_annotations:
              summary: GPU 0 on a looks stalled, job pod:p in ml, user ana, job 41_8
              description: It is fully utilised, but draws little power and moves no data. Look for a dead peer.
      - alertname: GpuFault
        eval_time: 6m
        exp_alerts:
          - exp_labels: {hostname: a, gpu: "1", uuid: u1, state: fault, severity: critical}
            exp_annotations:
              summary: GPU 1 on a has a fault, user bo
              description: The driver asks for a reset, or it has a hardware Xid, uncorrected ECC errors or a failed row remap. Run `gputop status` there.
      - alertname: GpuLockLeftBehind
        eval_time: 6m
        exp_alerts:
          - exp_labels: {hostname: a, gpu: "1", status: left_behind, user: cy, severity: warning}
            exp_annotations:
              summary: GPU 1 on a has a lock left behind by cy
              description: Its holder died before it could put the settings back. Run `gputop unlock` there.

  - name: a lost GPU keeps firing through a restart that leaves it out, until it is back
    interval: 1m
    input_series:
      - {series: 'gputop_sampler_up{hostname="a"}', values: 1x3 stale _x5 1x60}
      - {series: 'gputop_gpu_state{hostname="a",gpu="0",uuid="u0",state="lost"}', values: 0 1x2 stale _x55 0x9}
      - {series: 'gputop_gpu_processes{hostname="a",gpu="0",uuid="u0",user="ana"}', values: 1 stale}
      # The healthy GPU takes the missing one's number.
      - {series: 'gputop_gpu_state{hostname="a",gpu="1",uuid="u1",state="lost"}', values: 0x3 stale _x55 0x9}
      - {series: 'gputop_gpu_state{hostname="a",gpu="0",uuid="u1",state="lost"}', values: _x10 0x49 stale}
    alert_rule_test:
      - alertname: GpuLost
        eval_time: 7m
        exp_alerts:
          - exp_labels: &lost {hostname: a, gpu: "0", uuid: u0, state: lost, severity: critical}
            exp_annotations:
              summary: GPU 0 on a is lost, user ana
              description: &drain It is off the bus, or does not answer. Drain the node, and read its kernel log.
      - alertname: GpuLost
        eval_time: 50m
        exp_alerts: &missing
          - {exp_labels: *lost, exp_annotations: {summary: GPU 0 on a is lost, description: *drain}}
      - {alertname: GpuLost, eval_time: 62m}

  - name: a healthy GPU that is missing after a restart fires, but not while its node is down
    interval: 1m
    input_series:
      - {series: 'gputop_sampler_up{hostname="a"}', values: 1x3 stale _x5 1x20}
      - {series: 'gputop_gpu_state{hostname="a",gpu="0",uuid="u0",state="lost"}', values: 0x3 stale}
    alert_rule_test:
      - {alertname: GpuLost, eval_time: 8m}
      - {alertname: GpuLost, eval_time: 20m, exp_alerts: *missing}
