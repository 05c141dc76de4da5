//! Every metric that Weir exports. The `HELP` lines and the manual's reference come from here.

use prometheus_client::metrics::MetricType;

#[derive(Debug)]
pub struct Metric {
    pub name: &'static str,
    pub kind: MetricType,
    pub labels: &'static [&'static str],
    pub help: &'static str,
}

/// Defines a constant for each metric, and `CATALOG` with all of them.
macro_rules! catalog {
    ($($title:literal { $($id:ident = $kind:ident $name:literal [$($label:ident),*] $help:literal;)+ })+) => {
        $($(pub const $id: Metric = Metric {
            name: $name,
            kind: MetricType::$kind,
            labels: &[$(stringify!($label)),*],
            help: $help,
        };)+)+

        /// All metrics, in groups that have a title.
        pub const CATALOG: &[(&str, &[Metric])] = &[$(($title, &[$($id),+])),+];
    };
}

catalog! {
    "The fleet" {
        FLEET_CURRENT = Gauge "weir_fleet_current" []
            "1 while Weir is in touch with Kafka, so that rules act.";
        FLEET_DELAY_SECONDS = Gauge "weir_fleet_delay_seconds" []
            "How far Weir is behind the slowest partition of the overrides, registrations and heartbeats.";
        FLEET_PARTITION_DELAY_SECONDS = Gauge "weir_fleet_partition_delay_seconds" [topic, partition]
            "How far Weir is behind one such partition, while that is over 3 s; `+Inf` if it is not known.";
        FLEET_FROZEN = Gauge "weir_fleet_frozen" []
            "1 while automation is frozen for the whole fleet.";
        LIMIT_REACHED = Gauge "weir_limit_reached" [limit, tenant_kind, tenant]
            "1 while the tenant is at the limit. A limit that nobody is at has one series of 0.";
        DEPENDENCY_STATUS = Gauge "weir_dependency_status" [dependency, status]
            "1 for the status of a dependency that Weir probes.";
        DEPENDENCY_LATENCY_SECONDS = Gauge "weir_dependency_latency_seconds" [dependency]
            "How long the last probe of the dependency took.";
        DEPENDENCY_BUDGET = Gauge "weir_dependency_budget" [dependency]
            "The calls per second that `max_rate` allows. It is absent while `auto` sets no limit.";
        DEPENDENCY_BUDGET_USED = Gauge "weir_dependency_budget_used" [dependency]
            "The calls per second that are made to a dependency with a `max_rate`.";
        DEPENDENCY_BUDGET_SHARE = Gauge "weir_dependency_budget_share" [dependency, service, queue]
            "A queue's share of the budget. The share of retries has an empty service and queue.";
    }
    "Services" {
        SERVICE_STATUS = Gauge "weir_service_status" [service, status]
            "1 for the service's status.";
        SERVICE_PAUSED = Gauge "weir_service_paused" [service]
            "1 while the whole service is paused.";
        SERVICE_LIVE_INSTANCES = Gauge "weir_service_live_instances" [service]
            "The number of instances that are starting or up.";
        SERVICE_READY_INSTANCES = Gauge "weir_service_ready_instances" [service]
            "The number of instances that are ready for work.";
        SERVICE_OVERDUE_INSTANCES = Gauge "weir_service_overdue_instances" [service]
            "The number of instances that have not applied a command in time.";
        SERVICE_AVAILABILITY_RATIO = Gauge "weir_service_availability_ratio" [service, window]
            "The share of the window in which an instance was ready.";
        SERVICE_MISSED_BEATS = Gauge "weir_service_missed_beats" [service, window]
            "The number of heartbeats that were missed in the window.";
        SERVICE_FLAPS = Gauge "weir_service_flaps" [service, window]
            "How often in the window an instance went down or became unready.";
        SERVICE_DEPENDENCY_STATUS = Gauge "weir_service_dependency_status" [service, dependency, status]
            "1 for a dependency's status, as the service's rules see it.";
        RULE_FIRING = Gauge "weir_rule_firing" [service, rule]
            "1 while the rule or policy fires.";
        RULE_FIRING_GROUPS = Gauge "weir_rule_firing_groups" [rule]
            "The number of consumer groups for which a rule that watches groups fires.";
    }
    "Queues" {
        QUEUE_PAUSED = Gauge "weir_queue_paused" [service, queue]
            "1 while Weir wants the queue paused, alone or with its service.";
        QUEUE_CONSUMERS = Gauge "weir_queue_consumers" [service, queue]
            "The number of consumers that live instances report for the queue.";
        QUEUE_WANTED_CONSUMERS = Gauge "weir_queue_wanted_consumers" [service, queue]
            "The number of consumers that the queue should have, while it is scaled.";
        QUEUE_RATE_LIMIT = Gauge "weir_queue_rate_limit" [service, queue]
            "The most records a second that the queue may consume, while it is throttled.";
        QUEUE_THROTTLE_LIMITING = Gauge "weir_queue_throttle_limiting" [service, queue]
            "1 while records wait because of the queue's throttle.";
        QUEUE_LAG_RECORDS = Gauge "weir_queue_lag_records" [service, queue]
            "The number of records that wait for the queue in Kafka.";
        QUEUE_AGE_SECONDS = Gauge "weir_queue_age_seconds" [service, queue]
            "How long the queue's oldest unread record has waited.";
        AUTOSCALE_STATUS = Gauge "weir_autoscale_status" [service, queue, status]
            "1 for the reason why the autoscaler holds its total, or for steady.";
        AUTOSCALE_WANTED_REPLICAS = Gauge "weir_autoscale_wanted_replicas" [service, queue]
            "The number of instances that the autoscaler's total needs.";
        AUTOSCALE_CAPACITY_RECORDS_PER_SECOND = Gauge "weir_autoscale_capacity_records_per_second" [service, queue]
            "How many records one consumer can process in a second.";
    }
    "Instances" {
        INSTANCE_ALIVE = Gauge "weir_instance_alive" [service, service_instance]
            "1 while the instance is starting or up.";
        INSTANCE_READY = Gauge "weir_instance_ready" [service, service_instance]
            "1 while the instance is ready for work.";
        INSTANCE_BACKLOG_RECORDS = Gauge "weir_instance_backlog_records" [service, service_instance, queue]
            "The backlog that the instance reports.";
        INSTANCE_PROCESSED_TOTAL = Counter "weir_instance_processed_total" [service, service_instance, queue]
            "The number of records that the instance has processed since it started.";
        INSTANCE_READING = Gauge "weir_instance_reading" [service, service_instance, name]
            "A gauge from the instance's heartbeat or metrics URL.";
    }
    "Consumer groups" {
        GROUP_STATUS = Gauge "weir_group_status" [group, status]
            "1 for the status of the group's lag.";
        GROUP_TYPE = Gauge "weir_group_type" [group, group_type]
            "1 for the group's type, if it is known. A `share-or-streams` group is not measured.";
        GROUP_LAG_RECORDS = Gauge "weir_group_lag_records" [group]
            "The number of records that wait for the group.";
        GROUP_AGE_SECONDS = Gauge "weir_group_age_seconds" [group]
            "How long the group's oldest unread record has waited.";
        GROUP_DRAIN_SECONDS = Gauge "weir_group_drain_seconds" [group]
            "The time needed to clear the lag at the present rates.";
        GROUP_RETENTION_SECONDS = Gauge "weir_group_retention_seconds" [group]
            "The time until retention deletes an unread record.";
        GROUP_PRODUCE_RATE = Gauge "weir_group_produce_rate" [group]
            "How many records are produced for the group in a second.";
        GROUP_CONSUME_RATE = Gauge "weir_group_consume_rate" [group]
            "How many records the group commits in a second.";
        GROUP_SKEW_RATIO = Gauge "weir_group_skew_ratio" [group]
            "The largest lag of a partition, divided by the mean lag.";
        GROUP_LOST_RECORDS = Gauge "weir_group_lost_records" [group]
            "The number of records that were deleted before the group read them.";
        GROUP_PARTIAL = Gauge "weir_group_partial" [group]
            "1 if some of the group's partitions could not be read.";
        GROUP_LAG_UPPER_BOUND = Gauge "weir_group_lag_upper_bound" [group]
            "1 if the true lag may be smaller, as on a compacted topic.";
        GROUP_OFFSETS_AT_RISK = Gauge "weir_group_offsets_at_risk" [group]
            "1 if Weir cannot keep the offsets of a stopped queue from expiring.";
        PARTITION_LAG_RECORDS = Gauge "weir_partition_lag_records" [group, topic, partition]
            "The number of records that wait for the group in one partition.";
    }
    "Business metrics" {
        BUSINESS_EVENTS_TOTAL = Counter "weir_business_events_total" [event_type, owner_type]
            "The number of business events since the shard's owner took over.";
        BUSINESS_DURATION_SECONDS = Gauge "weir_business_duration_seconds" [event_type, owner_type, percentile]
            "How long events took, over the closed windows of the last minute.";
        BUSINESS_STEP_SECONDS = Gauge "weir_business_step_seconds" [event_type, owner_type, step, percentile]
            "How long a step took, over the closed windows of the last minute.";
        BUSINESS_OBJECTIVE_RATIO = Gauge "weir_business_objective_ratio" [event_type, owner_type, window]
            "The share of events within the objective's threshold.";
        BUSINESS_BURN_RATE = Gauge "weir_business_burn_rate" [event_type, owner_type, window]
            "The share of slow events, divided by the share that the objective allows.";
        EVENT_TYPES = Gauge "weir_event_types" [shard]
            "The number of event types that the shard keeps windows for.";
        OPEN_WINDOWS = Gauge "weir_open_windows" [shard]
            "The number of windows that have not been published yet.";
        WINDOWS_CLOSED_TIMESTAMP_SECONDS = Gauge "weir_windows_closed_timestamp_seconds" [shard]
            "The end of the last window that has closed.";
    }
    "Dead letters" {
        LETTERS = Gauge "weir_letters" [service, state]
            "The number of letters that are waiting, parked, or in Kafka for lack of room (`overflow`).";
        LETTERS_OLDEST_AGE_SECONDS = Gauge "weir_letters_oldest_age_seconds" [service]
            "The time since the oldest waiting letter arrived or was replayed.";
        LETTERS_FAILURE_RATIO = Gauge "weir_letters_failure_ratio" [service]
            "The share of the last minute's attempts that failed.";
        LETTER_ATTEMPTS_TOTAL = Counter "weir_letter_attempts_total" [service, result]
            "The number of attempts since the shard's owner took over.";
        LETTERS_STORED = Gauge "weir_letters_stored" [shard]
            "The number of waiting and parked letters in the shard.";
        LETTERS_FULL = Gauge "weir_letters_full" [shard]
            "1 while any service's new letters wait in Kafka for room.";
    }
    "Alarms" {
        ALARMS_WAITING = Gauge "weir_alarms_waiting" [shard]
            "The number of alarms that have not been delivered yet.";
        ALARMS_OVERFLOW = Gauge "weir_alarms_overflow" [shard]
            "The number of undelivered alarms that wait in Kafka for room.";
        ALARMS_ESCALATED = Gauge "weir_alarms_escalated" [shard]
            "The number of undelivered alarms that are escalated.";
        ALARMS_OLDEST_AGE_SECONDS = Gauge "weir_alarms_oldest_age_seconds" [shard]
            "The age of the oldest undelivered alarm.";
        ALARM_RESENDS_TOTAL = Counter "weir_alarm_resends_total" [shard]
            "The number of alarms that were duplicates of a known one.";
        RECEIVER_STATUS = Gauge "weir_receiver_status" [shard, receiver, status]
            "1 for the receiver's status.";
        RECEIVER_OPEN_DELIVERIES = Gauge "weir_receiver_open_deliveries" [shard, receiver]
            "The number of deliveries to the receiver that are queued or in flight.";
        RECEIVER_LATENCY_SECONDS = Gauge "weir_receiver_latency_seconds" [shard, receiver]
            "A moving average of the time from the start of an attempt to its result.";
        RECEIVER_ATTEMPTS_TOTAL = Counter "weir_receiver_attempts_total" [shard, receiver, result]
            "The number of attempts at the receiver since the shard's owner took over.";
        ALARM_STAGE_DURATION_SECONDS = Histogram "weir_alarm_stage_duration_seconds" [stage]
            "The time that delivered alarms took until the first attempt, from there on, and in total.";
    }
    "Each node" {
        BUILD_INFO = Gauge "weir_build_info" [version]
            "Always 1, with Weir's version as the label.";
        KAFKA_UP = Gauge "weir_kafka_up" []
            "1 while this node can write to Kafka and list its offsets.";
        REDIS_UP = Gauge "weir_redis_up" []
            "1 while this node's reads and writes in Redis work.";
        SLOTS = Gauge "weir_slots" [role]
            "The number of shard and ingest tasks that this node runs.";
        EVENTS_TOTAL = Counter "weir_events_total" [topic]
            "The number of valid events read from an input topic.";
        REJECTED_TOTAL = Counter "weir_rejected_total" [topic]
            "The number of rejected input records, and of rejected requests with alarms.";
        ADOPTED_TOTAL = Counter "weir_adopted_total" [topic]
            "The number of records read from an adopted dead-letter topic.";
        DECISIONS_TOTAL = Counter "weir_decisions_total" [command]
            "The number of decisions published.";
        OUTCOMES_TOTAL = Counter "weir_outcomes_total" [outcome]
            "The number of outcomes of letters and alarms published.";
        TRANSACTION_DURATION_SECONDS = Histogram "weir_transaction_duration_seconds" [role]
            "The time to write and commit a transaction.";
        LAG_SWEEP_DURATION_SECONDS = Histogram "weir_lag_sweep_duration_seconds" []
            "The time to read the lag of all watched groups from the brokers.";
        REQUESTS_DENIED_TOTAL = Counter "weir_requests_denied_total" [code]
            "The number of requests denied with 401 or 403.";
        REJOINS_TOTAL = Counter "weir_rejoins_total" [role]
            "How often a task failed and restored its state.";
        LOST_RECORDS_TOTAL = Counter "weir_lost_records_total" []
            "The number of records that retention deleted before Weir read them.";
        RESTORE_DURATION_SECONDS = Gauge "weir_restore_duration_seconds" [shard]
            "How long the shard's last restore took.";
        VIEW_REFILLS_TOTAL = Counter "weir_view_refills_total" []
            "How often a table in Redis was rewritten in full.";
        OVERSIZED_RECORDS_TOTAL = Counter "weir_oversized_records_total" [topic]
            "The number of Weir's own records that were too large to write.";
        CONFIG_DIFFERS = Gauge "weir_config_differs" []
            "1 if this node's config file is not the configuration in force.";
        CONFIG_RELOAD_FAILED = Gauge "weir_config_reload_failed" []
            "1 if the last reload was rejected. The series appears with the first reload.";
        PROCESS_CPU_SECONDS_TOTAL = Counter "process_cpu_seconds_total" []
            "The CPU time that the process has used.";
        PROCESS_RESIDENT_MEMORY_BYTES = Gauge "process_resident_memory_bytes" []
            "The resident memory of the process.";
    }
    "With lag.kafka_exporter" {
        KAFKA_CONSUMERGROUP_MEMBERS = Gauge "kafka_consumergroup_members" [consumergroup]
            "The number of consumers in the group.";
        KAFKA_CONSUMERGROUP_CURRENT_OFFSET = Gauge "kafka_consumergroup_current_offset" [consumergroup, partition, topic]
            "The group's committed offset in one partition, or -1 if it has none.";
        KAFKA_CONSUMERGROUP_CURRENT_OFFSET_SUM = Gauge "kafka_consumergroup_current_offset_sum" [consumergroup, topic]
            "The sum of the group's committed offsets in a topic.";
        KAFKA_CONSUMERGROUP_LAG = Gauge "kafka_consumergroup_lag" [consumergroup, partition, topic]
            "The number of records that wait for the group in one partition.";
        KAFKA_CONSUMERGROUP_LAG_SUM = Gauge "kafka_consumergroup_lag_sum" [consumergroup, topic]
            "The number of records that wait for the group in a topic.";
        KAFKA_TOPIC_PARTITIONS = Gauge "kafka_topic_partitions" [topic]
            "The number of partitions of the topic.";
        KAFKA_TOPIC_PARTITION_CURRENT_OFFSET = Gauge "kafka_topic_partition_current_offset" [partition, topic]
            "The end offset of the partition.";
        KAFKA_TOPIC_PARTITION_OLDEST_OFFSET = Gauge "kafka_topic_partition_oldest_offset" [partition, topic]
            "The start offset of the partition.";
    }
}
