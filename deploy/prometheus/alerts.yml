# The label `job` names the deployment. Each alert's `action` is its row in docs/operating.md.
groups:
  - name: collstream
    rules:
      # The demo and a trial are stopped on purpose. Where DNS then answers with an error, their targets stay.
      - alert: WorkerDown
        expr: up{job=~"collstream.*", job!~"collstream-(demo|trial)"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A worker does not answer Prometheus.
          action: Read the last line of its log, which names the cause.

      - alert: WorkerRestarting
        expr: resets(collstream_cpu_seconds_total[30m]) >= 3
        labels: {severity: critical}
        annotations:
          summary: A worker keeps exiting.
          action: Read its log. If that just stops, it ran out of memory, so lower COLLSTREAM_CACHE_MEGABYTES.

      - alert: WorkerStalled
        expr: collstream_healthy == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A worker has stopped making progress.
          action: Check that Kafka is up and has disk space, then restart the worker.

      # A stopped container leaves the DNS, so it is never reported down.
      - alert: WorkerMissing
        expr: |
          sum by (job, agent) (collstream_leases) == 0
          or absent(collstream_leases{job="collstream", agent="devices"})
          or absent(collstream_leases{job="collstream", agent="iusds"})
          or absent(collstream_leases{job="collstream", agent="trainer"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No worker is running one of the agents.
          action: Start a worker with that role. If one is running, its log says why it cannot join.

      - record: job_agent:collstream_lag_messages:sum
        expr: sum by (job, agent) (collstream_lag_messages)

      - alert: LagGrowing
        expr: job_agent:collstream_lag_messages:sum > 1000 and deriv(job_agent:collstream_lag_messages:sum[10m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: An agent is falling further behind.
          action: For router or devices, add devices workers. For iusds or trainer, lower COLLSTREAM_FLEET_LABELS_PER_SECOND.

      - alert: CheckpointsFailing
        expr: sum by (job, agent) (increase(collstream_checkpoints_total{outcome="failed"}[15m])) >= 3
        labels: {severity: critical}
        annotations:
          summary: Checkpoints keep failing, so work is being done again.
          action: Look for a broker that is down, a full disk or a missing ACL. The worker's log gives the error.

      # In the next three, `unless` finds what was counted before a worker's first scrape, which `increase` misses.
      - alert: DeadLetters
        expr: |
          sum by (job, reason) (
            increase(collstream_dead_letters_total[15m]) > 0
            or (collstream_dead_letters_total > 0 unless collstream_dead_letters_total offset 15m)
          )
        labels: {severity: warning}
        annotations:
          summary: Messages are being refused.
          action: Read the reason header on the dead-letters topic, fix the producer or the settings, and replay them.

      - alert: InputBroken
        expr: max by (job, feature, fault) (collstream_broken_feature) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A feature that the models rely on has vanished, changed type or stuck, across the fleet.
          action: The alert's labels name it. Mend its producer, or give it its old name and type with COLLSTREAM_TRANSFORM.

      - alert: WaitingRecordsDropped
        expr: |
          sum by (job) (
            increase(collstream_waiting_dropped_total[15m]) > 0
            or (collstream_waiting_dropped_total > 0 unless collstream_waiting_dropped_total offset 15m)
          )
        labels: {severity: warning}
        annotations:
          summary: Too many records wait, so only a sample of them waits to the end.
          action: Raise COLLSTREAM_MOST_WAITING and COLLSTREAM_MOST_WAITING_GIGABYTES, or shorten COLLSTREAM_WAIT_SECONDS.

      - alert: RecordsLost
        expr: |
          sum by (job) (
            increase(collstream_records_lost_total[1h]) > 0
            or (collstream_records_lost_total > 0 unless collstream_records_lost_total offset 1h)
          )
        labels: {severity: critical}
        annotations:
          summary: Retention deleted messages before they were read.
          action: The log names the topic. Raise its retention, and send the messages again if you still have them.

      - alert: OnlyOneClass
        expr: max by (job) (collstream_classes) == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Every label so far is the same, and so is every answer.
          action: If your labels name only the faults, set COLLSTREAM_ASSUME_LABEL to the other class.

      - alert: AlarmsWithheld
        expr: |
          sum by (job) (collstream_withheld_alarms) > 0
          or sum by (job) (increase(collstream_alarms_withheld_total[1h])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The day's budget of alarms is spent, and incidents are going unannounced.
          action: Look for a cause that many devices share. If the incidents are real, raise COLLSTREAM_ALARMS_PER_DAY.

      - alert: AlarmsWaitForLabels
        expr: min by (job) (collstream_alarms_waiting_for_labels) == 1
        for: 1d
        labels: {severity: warning}
        annotations:
          summary: Alarms are on, but none can open, since their classes have had too few labels.
          action: Check the spelling of COLLSTREAM_ALARM_ON. If it is right, send labels of those classes and of the others.

      # A quiet deployment makes no chunks, and its old forest is fine.
      - alert: ForestStale
        expr: |
          sum by (job) (increase(collstream_chunks_total[1h])) > 0
          unless max by (job) (collstream_model_age_seconds{kind="forest"}) < 2 * 3600
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Chunks are made, but no new forest reaches the devices.
          action: Read the trainer's log. If collstream_models_skipped_total is rising, upgrade the devices workers.

  - name: collstream-labels
    interval: 4m # These read days of samples. Past 5m, their results would go stale between runs.
    rules:
      - record: job_class:collstream_scored:increase1h
        expr: sum by (job, class) (increase(collstream_scored_total[1h]))

      - record: job_class:collstream_scored:increase1w
        expr: sum by (job, class) (increase(collstream_scored_total[1w] offset 1h))

      - record: job:collstream_alarms_opened:increase1h
        expr: sum by (job) (increase(collstream_alarms_opened_total[1h]))

      # By class, since plain accuracy hides a rare one. The margin is 5 points and 3 standard errors at their largest.
      - alert: AccuracyFalling
        expr: |
          sum by (job, class) (increase(collstream_scored_total{outcome="right"}[1h]))
            / job_class:collstream_scored:increase1h
          <
          sum by (job, class) (increase(collstream_scored_total{outcome="right"}[1w] offset 1h))
            / job_class:collstream_scored:increase1w
          - 0.05 - 1.5 * sqrt(1 / job_class:collstream_scored:increase1h + 1 / job_class:collstream_scored:increase1w)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A class was found clearly less often in the last hour than in the week before.
          action: List the worst devices with collstream inspect, and look for a feature or label whose meaning changed.

      - alert: AlarmStorm
        expr: |
          sum by (job) (increase(collstream_alarms_opened_total[1h])) > 20
          and sum by (job) (increase(collstream_alarms_opened_total[1h]))
            > 10 * sum by (job) (avg_over_time(job:collstream_alarms_opened:increase1h[1w] offset 1h))
        labels: {severity: critical}
        annotations:
          summary: Over ten times as many alarms opened in the last hour as in an hour of the week before.
          action: Read their reasons. If all name one feature, check its sensor, unit and name before you check the devices.

      - alert: LabelsStopped
        expr: |
          sum by (job) (increase(collstream_labels_total[1d])) == 0
          and sum by (job) (increase(collstream_records_total[1d])) > 0
          and sum by (job) (increase(collstream_records_total[1d] offset 1d)) > 0
        labels: {severity: warning}
        annotations:
          summary: Records arrive, but no label has been learned for a day.
          action: Check that learning is not paused, the producer of labels, and that their devices and ids match the records'. Try collstream doctor.
