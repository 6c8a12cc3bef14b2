# For `promtool test rules`. Each case says exactly which alerts fire at a time, so it also shows that no other does.
rule_files: [../../deploy/prometheus/alerts.yml]
evaluation_interval: 1m

tests:
  - name: a worker that is down for more than a restart, and one that stalls
    interval: 1m
    input_series:
      - {series: 'up{job="collstream-a", instance="1"}', values: 1 0 0 1 0x10}
      - {series: 'collstream_healthy{job="collstream-a", instance="2"}', values: 1 0 1 1 1 0x10}
    promql_expr_test:
      - {expr: &firing 'count by (alertname) (ALERTS{alertstate="firing", job="collstream-a"})', eval_time: 3m}
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="WorkerDown"}', value: 1}
          - {labels: '{alertname="WorkerStalled"}', value: 1}

  - name: not a demo or a trial that was stopped, and whose targets stay
    interval: 1m
    input_series:
      - {series: 'up{job="collstream-demo", instance="1"}', values: 1 0x10}
      - {series: 'up{job="collstream-trial", instance="2"}', values: 1 0x10}
    promql_expr_test:
      - {expr: 'ALERTS{alertname="WorkerDown"}', eval_time: 10m}

  - name: a worker that keeps restarting, but not one that was upgraded
    interval: 1m
    input_series:
      - {series: 'collstream_cpu_seconds_total{job="collstream-a"}', values: 900+9x5 3+9x10 4 9 3 8 2}
    promql_expr_test:
      - {expr: *firing, eval_time: 15m}
      - {expr: *firing, eval_time: 21m, exp_samples: [{labels: '{alertname="WorkerRestarting"}', value: 1}]}

  - name: a role that never started, one that vanished and one with no partitions, but not a spare replica
    interval: 1m
    input_series:
      - {series: 'collstream_leases{job="collstream", agent="devices", instance="1"}', values: 8x20 0x20}
      - {series: 'collstream_leases{job="collstream", agent="devices", instance="2"}', values: 0x40}
      - {series: 'collstream_leases{job="collstream", agent="iusds", instance="3"}', values: 1x20 stale}
    promql_expr_test:
      - expr: &missing count by (alertname, agent) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples: [{labels: '{alertname="WorkerMissing", agent="trainer"}', value: 1}]
      - expr: *missing
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="WorkerMissing", agent="devices"}', value: 1}
          - {labels: '{alertname="WorkerMissing", agent="iusds"}', value: 1}
          - {labels: '{alertname="WorkerMissing", agent="trainer"}', value: 1}

  - name: lag that grows over two workers, but not a backlog that is being cleared
    interval: 1m
    input_series:
      - {series: 'collstream_lag_messages{job="collstream-a", agent="router", instance="1"}', values: 900000-30000x30 600+5x30}
      - {series: 'collstream_lag_messages{job="collstream-a", agent="router", instance="2"}', values: 0x30 600+5x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 25m}
      - {expr: *firing, eval_time: 60m, exp_samples: [{labels: '{alertname="LagGrowing"}', value: 1}]}

  - name: checkpoints that keep failing, but not one at a rebalance
    interval: 1m
    input_series:
      - {series: 'collstream_checkpoints_total{job="collstream-a", agent="devices", outcome="failed"}', values: 0 1x19 2+1x10}
      - {series: 'collstream_checkpoints_total{job="collstream-a", agent="devices", outcome="ok"}', values: 0+100x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 10m}
      - {expr: *firing, eval_time: 30m, exp_samples: [{labels: '{alertname="CheckpointsFailing"}', value: 1}]}

  - name: refusals and losses, whether counted before the first scrape or later, and for a while only
    interval: 1m
    input_series:
      - {series: 'collstream_dead_letters_total{job="collstream-a", reason="json"}', values: 2x100 3x10}
      - {series: 'collstream_dead_letters_total{job="collstream-a", reason="size"}', values: 0x110}
      - {series: 'collstream_waiting_dropped_total{job="collstream-a"}', values: 5x100 9x10}
      - {series: 'collstream_records_lost_total{job="collstream-a"}', values: 70x100 71x10}
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples: &losses
          - {labels: '{alertname="DeadLetters"}', value: 1}
          - {labels: '{alertname="WaitingRecordsDropped"}', value: 1}
          - {labels: '{alertname="RecordsLost"}', value: 1}
      - {expr: *firing, eval_time: 90m}
      - {expr: *firing, eval_time: 105m, exp_samples: *losses}

  - name: one class for an hour, until any worker has seen a second
    interval: 1m
    input_series:
      - {series: 'collstream_classes{job="collstream-a", instance="1"}', values: 0x70 1x100}
      - {series: 'collstream_classes{job="collstream-a", instance="2"}', values: 0x150 2x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 100m}
      - {expr: *firing, eval_time: 140m, exp_samples: [{labels: '{alertname="OnlyOneClass"}', value: 1}]}
      - {expr: *firing, eval_time: 160m}

  - name: an old forest while chunks are made, but not while all is quiet
    interval: 1m
    input_series:
      - {series: 'collstream_chunks_total{job="collstream-a"}', values: 5x200 6+1x100}
      - {series: 'collstream_model_age_seconds{job="collstream-a", kind="forest"}', values: 0+60x250 30x50}
    promql_expr_test:
      - {expr: *firing, eval_time: 190m}
      - {expr: *firing, eval_time: 240m, exp_samples: [{labels: '{alertname="ForestStale"}', value: 1}]}
      - {expr: *firing, eval_time: 290m}

  - name: a rare class whose recall halves while accuracy barely moves, but not a run of bad luck on a few labels
    interval: 1m
    input_series:
      - {series: 'collstream_scored_total{job="collstream-a", class="ok", outcome="right"}', values: 0+990x300}
      - {series: 'collstream_scored_total{job="collstream-a", class="ok", outcome="wrong"}', values: 0+10x300}
      - {series: 'collstream_scored_total{job="collstream-a", class="fault", outcome="right"}', values: 0+8x200 1604+4x99}
      - {series: 'collstream_scored_total{job="collstream-a", class="fault", outcome="wrong"}', values: 0+2x200 406+6x99}
      - {series: 'collstream_scored_total{job="collstream-a", class="odd", outcome="right"}', values: 0+1x100 100x200}
      - {series: 'collstream_scored_total{job="collstream-a", class="odd", outcome="wrong"}', values: 0x170 2x130}
    promql_expr_test:
      - {expr: *firing, eval_time: 200m}
      - {expr: *firing, eval_time: 280m, exp_samples: [{labels: '{alertname="AccuracyFalling"}', value: 1}]}

  - name: a day of records with no label, but not a new deployment's first day
    interval: 1h
    input_series:
      - {series: 'collstream_records_total{job="collstream-a"}', values: 0+100x50}
      - {series: 'collstream_labels_total{job="collstream-a"}', values: 0x20 7x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 12h}
      - {expr: *firing, eval_time: 40h}
      - {expr: *firing, eval_time: 50h, exp_samples: [{labels: '{alertname="LabelsStopped"}', value: 1}]}

  - name: a storm of alarms, but not a fleet that always has many
    interval: 1m
    input_series:
      - {series: 'collstream_alarms_opened_total{job="collstream-a", class="worn"}', values: 0+1x300 400+100x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 290m}
      - {expr: *firing, eval_time: 320m, exp_samples: [{labels: '{alertname="AlarmStorm"}', value: 1}]}

  - name: a spent budget, and classes that never get their labels
    interval: 1m
    input_series:
      - {series: 'collstream_withheld_alarms{job="collstream-a"}', values: 0x30 2x30 0x1500}
      - {series: 'collstream_alarms_waiting_for_labels{job="collstream-a"}', values: 1x1500}
    promql_expr_test:
      - {expr: *firing, eval_time: 40m}
      - {expr: *firing, eval_time: 50m, exp_samples: [{labels: '{alertname="AlarmsWithheld"}', value: 1}]}
      - {expr: *firing, eval_time: 1450m, exp_samples: [{labels: '{alertname="AlarmsWaitForLabels"}', value: 1}]}

  - name: a broken feature, once for all the workers that see it
    interval: 1m
    input_series:
      - {series: 'collstream_broken_feature{job="collstream-a", instance="1", feature="heat", fault="stuck"}', values: _x10 1x10 stale}
      - {series: 'collstream_broken_feature{job="collstream-a", instance="2", feature="heat", fault="stuck"}', values: _x10 1x10 stale}
    promql_expr_test:
      - {expr: *firing, eval_time: 5m}
      - {expr: *firing, eval_time: 15m, exp_samples: [{labels: '{alertname="InputBroken"}', value: 1}]}
      - {expr: *firing, eval_time: 25m}
