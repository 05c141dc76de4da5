// Generated from Weir's OpenAPI spec by `dev/console types`. Do not edit.

export interface paths {
    "/api/v1/alarms": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get: operations["listAlarms"];
        put?: never;
        post: operations["postAlarms"];
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/api/v1/alarms/summary": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get: operations["getAlarmSummary"];
        put?: never;
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/api/v1/alarms/{alarmId}": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get: operations["getAlarm"];
        put?: never;
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/api/v1/cluster": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get: operations["getCluster"];
        put?: never;
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/api/v1/dead-letters": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get?: never;
        put?: never;
        post: operations["postLetters"];
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/api/v1/decisions": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get: operations["listDecisions"];
        put?: never;
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/api/v1/groups": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get: operations["listGroups"];
        put?: never;
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/api/v1/groups/{group}": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get: operations["getGroup"];
        put?: never;
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/api/v1/heartbeats": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get?: never;
        put?: never;
        post: operations["postHeartbeats"];
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/api/v1/history": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get: operations["getHistory"];
        put?: never;
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/api/v1/letter": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get: operations["getLetter"];
        put?: never;
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/api/v1/letter/edit": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get?: never;
        put?: never;
        post: operations["editLetter"];
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/api/v1/letter/export": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get: operations["exportLetter"];
        put?: never;
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/api/v1/letter/payload": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get: operations["getLetterPayload"];
        put?: never;
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/api/v1/letters": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get: operations["listLetters"];
        put?: never;
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/api/v1/letters/export": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get: operations["exportLetters"];
        put?: never;
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/api/v1/letters/import": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get?: never;
        put?: never;
        post: operations["importLetters"];
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/api/v1/letters/summary": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get: operations["getLetterSummary"];
        put?: never;
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/api/v1/limits": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get: operations["listLimits"];
        put?: never;
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/api/v1/metrics": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get: operations["listMetrics"];
        put?: never;
        post: operations["postMetrics"];
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/api/v1/metrics/{eventType}": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get: operations["getMetric"];
        put?: never;
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/api/v1/openapi.json": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get: operations["getSpec"];
        put?: never;
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/api/v1/override": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get: operations["followOverride"];
        put?: never;
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/api/v1/overrides": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get: operations["listOverrides"];
        put?: never;
        post: operations["postOverrides"];
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/api/v1/overview": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get: operations["getOverview"];
        put?: never;
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/api/v1/peek/{group}": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get: operations["peek"];
        put?: never;
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/api/v1/receivers/{receiver}/test": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get?: never;
        put?: never;
        post: operations["testReceiver"];
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/api/v1/registrations": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get?: never;
        put?: never;
        post: operations["postRegistrations"];
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/api/v1/rejected": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get: operations["listRejected"];
        put?: never;
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/api/v1/replicas/{service}": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get: operations["getReplicas"];
        put?: never;
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/api/v1/results": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get?: never;
        put?: never;
        post: operations["postResults"];
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/api/v1/rules": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get: operations["listRules"];
        put?: never;
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/api/v1/search": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get: operations["search"];
        put?: never;
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/api/v1/services": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get: operations["listServices"];
        put?: never;
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/api/v1/services/{name}": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get: operations["getService"];
        put?: never;
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/api/v1/status": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get: operations["getStatus"];
        put?: never;
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/api/v1/stream": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get: operations["listen"];
        put?: never;
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/api/v1/timeline/{service}": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get: operations["getTimeline"];
        put?: never;
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/api/v1/topics": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get: operations["listTopics"];
        put?: never;
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/api/v1/whoami": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get: operations["getIdentity"];
        put?: never;
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/healthz": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get: operations["getHealth"];
        put?: never;
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/metrics": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get: operations["scrape"];
        put?: never;
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/readyz": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get: operations["getReadiness"];
        put?: never;
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v3/kafka": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get: operations["burrowClusters"];
        put?: never;
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v3/kafka/{cluster}": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get: operations["burrowCluster"];
        put?: never;
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v3/kafka/{cluster}/consumer": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get: operations["burrowConsumers"];
        put?: never;
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v3/kafka/{cluster}/consumer/{group}": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get: operations["burrowConsumer"];
        put?: never;
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v3/kafka/{cluster}/consumer/{group}/lag": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get: operations["burrowLag"];
        put?: never;
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/v3/kafka/{cluster}/consumer/{group}/status": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get: operations["burrowStatus"];
        put?: never;
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
}
export type webhooks = Record<string, never>;
export interface components {
    schemas: {
        Alarm: {
            criteriaIndex?: number | null;
            destinationGroup?: components["schemas"]["DestinationName"] | null;
            messageId: components["schemas"]["MessageId"];
            senderId: components["schemas"]["SenderId"];
            signalCode: components["schemas"]["SignalCode"];
            text?: string | null;
            ttlMs?: number | null;
        };
        AlarmFigures: {
            deliveryMs?: number | null;
            escalated?: number;
            oldestAgeMs?: number;
            overflow?: number;
            receivers?: {
                [key: string]: components["schemas"]["ReceiverView"];
            };
            resends?: number;
            shards?: number;
            waitMs?: number | null;
            waiting?: number;
        };
        AlarmPage: {
            alarms: components["schemas"]["DescribedAlarm"][];
            next?: string | null;
        };
        AlarmReceipt: {
            alarmId: string;
        };
        AlarmState: "received" | "processing" | "dispatched" | "escalated" | "abandoned";
        AlarmSummary: components["schemas"]["AlarmFigures"] & {
            at: components["schemas"]["i64"];
        };
        AlarmTotals: {
            at: components["schemas"]["i64"];
            escalated: number;
            failingReceivers: components["schemas"]["ReceiverName"][];
            oldestAgeMs: number;
            waiting: number;
        };
        AlarmView: components["schemas"]["Notice"] & {
            abandonReason?: string | null;
            abandonedAt?: components["schemas"]["i64"] | null;
            attempts: number;
            dispatchedAt?: components["schemas"]["i64"] | null;
            escalatedAt?: components["schemas"]["i64"] | null;
            escalationReason?: string | null;
            processingAt?: components["schemas"]["i64"] | null;
            receivers: components["schemas"]["Delivery"][];
            round: number;
            skipped?: components["schemas"]["SkippedReceiver"][];
            state: components["schemas"]["AlarmState"];
            ttlMs: components["schemas"]["i64"];
        };
        Attainment: {
            burnRate: number;
            good: number;
            ratio: number;
            target: number;
            thresholdMs: number;
            total: number;
        };
        Attempt: {
            attempt: number;
            endedAt?: components["schemas"]["i64"] | null;
            instance?: components["schemas"]["InstanceId"] | null;
            result?: components["schemas"]["CallResult"] | null;
            startedAt: components["schemas"]["i64"];
        };
        AttemptResult: {
            attempt: number;
            error?: string | null;
            exception?: string | null;
            id: components["schemas"]["LetterId"];
            ok: boolean;
            retryAfterMs?: number | null;
            sent?: boolean | null;
            service: components["schemas"]["ServiceName"];
            status?: number | null;
        };
        Auth: "service" | "user";
        AutoscaleView: {
            dryRun: boolean;
            figures: components["schemas"]["ScalingStats"];
            hold?: components["schemas"]["ScalingHold"] | null;
            max: number;
            min: number;
            reason: string;
            replicas?: number | null;
            targetAgeMs: components["schemas"]["i64"];
            wanted?: number | null;
        };
        BehindPartition: {
            partition?: number | null;
            topic: string;
            watermark?: components["schemas"]["i64"] | null;
        };
        BudgetShareView: {
            demand?: number | null;
            note?: string | null;
            queue?: components["schemas"]["QueueName"] | null;
            rate?: number | null;
            service?: components["schemas"]["ServiceName"] | null;
            used?: number | null;
        };
        BudgetView: {
            auto: boolean;
            dependency: components["schemas"]["DependencyName"];
            rate?: number | null;
            reason: string;
            shares: components["schemas"]["BudgetShareView"][];
            used?: number | null;
        };
        BulkView: {
            done: number;
            over: boolean;
            override: components["schemas"]["Override"];
            reason: string;
            selected: number;
            selection?: string | null;
            startedAt: components["schemas"]["i64"];
        };
        CallResult: {
            error?: string | null;
            exception?: string | null;
            lost?: boolean;
            ok?: boolean;
            refused?: boolean;
            retryAfterMs?: number | null;
            status?: number | null;
            unsent?: boolean;
        };
        ClusterView: {
            brokers: string;
            kcatFlags: string[];
            prefix: string;
        };
        Command: "pause" | "resume" | "scale" | "throttle" | "clear" | "forget" | "disable-rule" | "enable-rule" | "confirm-rule" | "freeze" | "unfreeze" | "replay" | "discard" | "skip" | "seek";
        Concern: {
            name?: string | null;
            severity: components["schemas"]["Severity"];
            subject: components["schemas"]["ConcernSubject"];
            text: string;
        };
        ConcernSubject: "services" | "paused-services" | "dependencies" | "groups" | "letters" | "parked-letters" | "alarms" | "escalated-alarms" | "overrides" | "rules" | "limits";
        Confirmations: {
            applied: number;
            live: number;
            unapplied?: string[];
            waiting: components["schemas"]["InstanceId"][];
        };
        ControlState: "applied" | "pending" | "overdue";
        Counts: {
            critical: number;
            firingRules: number;
            instances: number;
            lag?: number | null;
            liveInstances: number;
            notice: number;
            ok: number;
            paused: number;
            queues: number;
            services: number;
            statuses: {
                [key: string]: number;
            };
            upperBound?: boolean;
            warning: number;
        };
        DeadLetter: {
            auth?: components["schemas"]["Auth"];
            correlationId?: string | null;
            error?: string | null;
            exception?: string | null;
            id: components["schemas"]["LetterId"];
            idempotencyKey?: string | null;
            imported?: components["schemas"]["Imported"] | null;
            orderKey?: string | null;
            origin?: components["schemas"]["Origin"];
            payload?: components["schemas"]["Payload"] | null;
            policy?: string | null;
            queue?: components["schemas"]["QueueName"] | null;
            record?: components["schemas"]["KafkaRecord"] | null;
            replaces?: components["schemas"]["Replaces"] | null;
            request?: components["schemas"]["Request"] | null;
            retryAfterMs?: number | null;
            returned?: boolean | null;
            sent?: boolean | null;
            service: components["schemas"]["ServiceName"];
            status?: number | null;
            target?: components["schemas"]["DependencyName"] | null;
            unprovenTopic?: boolean | null;
        };
        Decision: {
            at?: components["schemas"]["i64"];
            by?: string | null;
            changed?: boolean;
            command?: string;
            consumers?: number | null;
            dryRun?: boolean;
            expiresAt?: components["schemas"]["i64"] | null;
            generation?: number | null;
            group?: components["schemas"]["GroupName"] | null;
            incomplete?: boolean;
            instances?: components["schemas"]["InstanceId"][];
            letter?: components["schemas"]["LetterId"] | null;
            limit?: string | null;
            offsets?: components["schemas"]["OffsetChange"][];
            overrideId?: string | null;
            previousConsumers?: number | null;
            queue?: components["schemas"]["QueueName"] | null;
            rate?: number | null;
            reason?: string;
            rule?: components["schemas"]["RuleName"] | null;
            selection?: string | null;
            service?: components["schemas"]["ServiceName"] | null;
            signals?: {
                [key: string]: unknown;
            };
            source?: string;
            tenant?: components["schemas"]["DecisionTenant"] | null;
            undo?: components["schemas"]["OffsetUndo"] | null;
            undoCommand?: string | null;
        };
        DecisionPage: {
            complete: boolean;
            decisions: components["schemas"]["DescribedDecision"][];
            next?: string | null;
        };
        DecisionTenant: {
            kind?: string;
            name?: string | null;
        };
        Delivery: {
            deliveredAt?: components["schemas"]["i64"] | null;
            failure?: components["schemas"]["LastFailure"] | null;
            failures: number;
            isEarly?: boolean;
            open?: components["schemas"]["OpenAttempt"] | null;
            receiver: components["schemas"]["ReceiverName"];
            unreported?: components["schemas"]["OpenAttempt"] | null;
        };
        DeliveryResult: "delivered" | "pending" | "unknown" | "failed" | "waiting";
        DependencyName: string;
        DependencyRow: {
            detail?: string | null;
            latencyMs?: number | null;
            name: components["schemas"]["DependencyName"];
            probed: boolean;
            services: number;
            status: components["schemas"]["DependencyStatus"];
        };
        DependencyStatus: "unknown" | "up" | "overloaded" | "down";
        DependencyView: {
            detail?: string | null;
            latencyMs?: number | null;
            status: components["schemas"]["DependencyStatus"];
        };
        DescribedAlarm: components["schemas"]["AlarmView"] & {
            lastFailures: {
                [key: string]: string;
            };
            results: {
                [key: string]: components["schemas"]["DeliveryResult"];
            };
            skipReasons: {
                [key: string]: string;
            };
            summary: string;
        };
        DescribedDecision: components["schemas"]["TailEntry_Decision"] & {
            actor: string;
            label: string;
        };
        DescribedLetter: components["schemas"]["LetterView"] & {
            attemptFailures: {
                [key: string]: string;
            };
            lastFailure: string;
            parkedBecause?: string | null;
        };
        DescribedOverview: components["schemas"]["Overview"] & {
            concerns: components["schemas"]["Concern"][];
        };
        DestinationName: string;
        Discard: {
            by?: string | null;
            overrideId?: string | null;
            reason?: string | null;
            replacedBy?: string | null;
        };
        Distribution: {
            count: number;
            max: number;
            mean: number;
            min: number;
            p50: number;
            p90: number;
            p95: number;
            p99: number;
            sketch?: string | null;
            sum: number;
        };
        Edit: {
            by?: string | null;
            of: string;
            place: number;
            reason?: string | null;
        };
        EditReceipt: {
            confirmed: boolean;
            detail: string;
            id: components["schemas"]["LetterId"];
        };
        EditRequest: {
            base64?: string | null;
            by?: string | null;
            id: components["schemas"]["LetterId"];
            newKey?: boolean | null;
            raw?: boolean;
            reason?: string | null;
            service: components["schemas"]["ServiceName"];
            text?: string | null;
        };
        Ending: "succeeded" | "returned" | "republished" | "parked" | "discarded" | "dispatched" | "escalated" | "abandoned";
        EntryKind: "health" | "deploy" | "decision" | "override" | "alert";
        EventType: string;
        ExportPage: {
            lines: string;
            next?: string | null;
            problems: string[];
        };
        FleetView: {
            at: components["schemas"]["i64"];
            behind?: components["schemas"]["BehindPartition"][];
            budgets?: components["schemas"]["BudgetView"][];
            connectProblems?: string[];
            current: boolean;
            dependencies: {
                [key: string]: components["schemas"]["DependencyView"];
            };
            groupRules?: components["schemas"]["GroupRuleView"][];
            groups?: components["schemas"]["GroupConcern"][];
            groupsTotal?: number;
            idleRules: components["schemas"]["RuleName"][];
            limits?: components["schemas"]["LimitView"][];
            moves?: components["schemas"]["MoveView"][];
            overrides: components["schemas"]["OverrideView"][];
            progress?: components["schemas"]["i64"] | null;
            schedules?: components["schemas"]["ScheduleView"][];
            unconfirmedRules?: components["schemas"]["UnconfirmedRule"][];
            watchedGroups?: number;
            worstGroups?: components["schemas"]["GroupConcern"][];
        };
        GroupConcern: {
            ageMs?: number | null;
            group: components["schemas"]["GroupName"];
            lag?: number | null;
            service?: components["schemas"]["ServiceName"] | null;
            severity: components["schemas"]["Severity"];
            status: components["schemas"]["GroupStatus"];
            upperBound?: boolean;
            why: string;
        };
        GroupLag: {
            ageMs?: number | null;
            at: components["schemas"]["i64"];
            consumeRate?: number | null;
            drainMs?: number | null;
            group: components["schemas"]["GroupName"];
            held?: number | null;
            lag?: number | null;
            lost?: number | null;
            members?: number | null;
            offsetsAtRisk?: string | null;
            partial: boolean;
            partitions: components["schemas"]["PartitionLag"][];
            produceRate?: number | null;
            reason: string;
            retentionMs?: number | null;
            skew?: number | null;
            status: components["schemas"]["GroupStatus"];
            type?: components["schemas"]["GroupType"] | null;
            upperBound?: boolean;
        };
        GroupMatchView: {
            group: components["schemas"]["GroupName"];
            holds?: boolean | null;
            signals: {
                [key: string]: unknown;
            };
            since?: components["schemas"]["i64"] | null;
            state: components["schemas"]["RuleState"];
        };
        GroupName: string;
        GroupRuleView: {
            dryRun: boolean;
            groups: components["schemas"]["GroupMatchView"][];
            name: components["schemas"]["RuleName"];
            states: {
                [key: string]: number;
            };
        };
        GroupSort: "name" | "worst";
        GroupStatus: "ok" | "growing" | "stalled" | "stopped" | "rewound" | "paused" | "unknown";
        GroupType: "classic" | "consumer" | "streams" | "share-or-streams";
        Header: {
            key: string;
            value?: string | null;
        };
        HealthWindow: {
            availability?: number | null;
            flaps: number;
            missedBeats: number;
            observedMs: number;
        };
        Heartbeat: {
            dependencies?: {
                [key: string]: components["schemas"]["DependencyStatus"];
            };
            gauges?: {
                [key: string]: number;
            };
            generation?: number | null;
            heartbeatIntervalMs?: number | null;
            instance: components["schemas"]["InstanceId"];
            problem?: string | null;
            queues?: components["schemas"]["QueueReport"][];
            ready?: boolean | null;
            service: components["schemas"]["ServiceName"];
            status?: components["schemas"]["InstanceStatus"];
            uncontrolled?: components["schemas"]["UncontrolledConsumer"][];
        };
        History: {
            ageMs: (number | null)[];
            at: components["schemas"]["i64"][];
            complete: boolean;
            consumers: (number | null)[];
            fewestConsumers: (number | null)[];
            from: components["schemas"]["i64"];
            lag: (number | null)[];
            stepMs: components["schemas"]["i64"];
            to: components["schemas"]["i64"];
        };
        HoldView: {
            cure?: string;
            hold: "unknown" | "paused" | "target-down" | "no-instance" | "old-client" | "no-consumer" | "no-control-topic" | "no-redis" | "breaker";
            lane?: string;
            letters: number;
            queue?: components["schemas"]["QueueName"] | null;
            reason?: string;
            service: components["schemas"]["ServiceName"];
            target?: components["schemas"]["DependencyName"] | null;
        };
        Identity: {
            name?: string | null;
            role: components["schemas"]["Role"];
            services?: string[] | null;
            tokens: boolean;
        };
        ImportResult: {
            result: "imported";
        } | {
            result: "known";
        } | {
            detail: string;
            result: "refused";
        } | {
            result: "unconfirmed";
        };
        Imported: {
            adopted?: boolean | null;
            masked?: string[] | null;
            replay?: boolean | null;
        };
        InstanceId: string;
        InstanceMatch: {
            instance: string;
            service: string;
        };
        InstanceStatus: "starting" | "up" | "down" | "stopping";
        InstanceView: {
            alive: boolean;
            capabilities?: string[];
            control?: components["schemas"]["ControlState"] | null;
            gauges: {
                [key: string]: number;
            };
            generation?: number | null;
            healthUrl?: string | null;
            instance: components["schemas"]["InstanceId"];
            lastSeen?: components["schemas"]["i64"] | null;
            listens?: boolean;
            metricsProblem?: string | null;
            metricsUrl?: string | null;
            probe?: components["schemas"]["DependencyView"] | null;
            problem?: string | null;
            queues: components["schemas"]["QueueReport"][];
            ready: boolean;
            reason: string;
            since: components["schemas"]["i64"];
            status: string;
            unapplied?: string | null;
            uncontrolled?: components["schemas"]["UncontrolledConsumer"][];
            url?: string | null;
            version?: string | null;
        };
        KafkaRecord: {
            group?: string | null;
            headers?: components["schemas"]["Header"][];
            key?: string | null;
            offset?: number | null;
            partition?: number | null;
            topic?: string | null;
            value?: string | null;
        };
        Kind: {
            adopted?: boolean;
            auth: components["schemas"]["Auth"];
            error?: string | null;
            exception?: string | null;
            group?: string | null;
            hasRecord?: boolean;
            origin: components["schemas"]["Origin"];
            policy?: string | null;
            pooled?: boolean;
            queue?: components["schemas"]["QueueName"] | null;
            route?: components["schemas"]["ReplayRoute"] | null;
            service: components["schemas"]["ServiceName"];
            skipped?: boolean;
            status?: number | null;
            target?: components["schemas"]["DependencyName"] | null;
            topic?: string | null;
            unprovenTopic?: boolean;
            unrepeatable?: boolean;
        };
        LastFailure: components["schemas"]["CallResult"] & {
            at: components["schemas"]["i64"];
            retryAt: components["schemas"]["i64"];
        };
        LetterFigures: {
            failed?: number;
            failureRate?: number | null;
            oldestAgeMs?: number;
            overflow?: number;
            parked?: number;
            succeeded?: number;
            waiting?: number;
        };
        LetterFilter: {
            error?: string | null;
            id?: string | null;
            row?: string | null;
            since?: components["schemas"]["i64"] | null;
            state?: components["schemas"]["LetterState"] | null;
            status?: components["schemas"]["StatusFilter"] | null;
            target?: components["schemas"]["DependencyName"] | null;
            until?: components["schemas"]["i64"] | null;
        };
        LetterGroup: {
            error?: string | null;
            example?: string | null;
            exception?: string | null;
            failure?: string;
            parked: number;
            row?: string;
            service: components["schemas"]["ServiceName"];
            status?: number | null;
            target?: components["schemas"]["DependencyName"] | null;
            waiting: number;
        };
        LetterId: string;
        LetterPage: {
            letters: components["schemas"]["DescribedLetter"][];
            next?: string | null;
        };
        LetterPayload: {
            letter?: components["schemas"]["DeadLetter"] | null;
            pointer?: components["schemas"]["Pointer"] | null;
            text?: string | null;
        };
        LetterReceipt: {
            id: string;
            reason: string;
            verdict: components["schemas"]["Verdict"];
        };
        LetterState: "parked" | "waiting" | "settled";
        LetterSummary: {
            at: components["schemas"]["i64"];
            full: boolean;
            groups: components["schemas"]["LetterGroup"][];
            holds: components["schemas"]["HoldView"][];
            orders: components["schemas"]["BulkView"][];
            services: {
                [key: string]: components["schemas"]["LetterFigures"];
            };
        };
        LetterTotals: {
            at: components["schemas"]["i64"];
            full: boolean;
            overflow?: number;
            parked: number;
            services: number;
            waiting: number;
        };
        LetterView: components["schemas"]["Kind"] & {
            attempts: number;
            behind?: string | null;
            cause?: components["schemas"]["ParkCause"] | null;
            correlationId?: string | null;
            discarded?: components["schemas"]["Discard"] | null;
            dueAt?: components["schemas"]["i64"] | null;
            edit?: components["schemas"]["Edit"] | null;
            endedAt?: components["schemas"]["i64"] | null;
            held?: components["schemas"]["HoldView"] | null;
            history: components["schemas"]["Attempt"][];
            id: string;
            lane?: string | null;
            offset: components["schemas"]["i64"];
            outcome?: components["schemas"]["Ending"] | null;
            receivedAt: components["schemas"]["i64"];
            row?: string;
            state: components["schemas"]["LetterState"];
        };
        LimitPage: {
            limits: components["schemas"]["LimitView"][];
            total: number;
        };
        LimitView: {
            cure: string;
            limit: string;
            problem: string;
            since: components["schemas"]["i64"];
            tenant: components["schemas"]["DecisionTenant"];
        };
        MessageId: string;
        Metric: {
            correlationId?: string | null;
            duration?: number | null;
            eventType: string;
            id?: string | null;
            metrics?: {
                [key: string]: number;
            };
            ownerId?: string | null;
            ownerType?: string | null;
            timestamp?: components["schemas"]["i64"] | null;
            userId?: string | null;
        };
        MetricRange: {
            complete: boolean;
            from: components["schemas"]["i64"];
            grouped?: components["schemas"]["EventType"][];
            metrics: components["schemas"]["MetricWindow"][];
            to: components["schemas"]["i64"];
            windows?: components["schemas"]["MetricWindow"][];
        };
        MetricWindow: {
            count: number;
            duration?: components["schemas"]["Distribution"] | null;
            end: components["schemas"]["i64"];
            eventType: components["schemas"]["EventType"];
            incomplete?: boolean;
            late: boolean;
            objective?: components["schemas"]["Attainment"] | null;
            ownerType?: string | null;
            part: number;
            slowest?: components["schemas"]["SlowEvent"][];
            start: components["schemas"]["i64"];
            steps?: {
                [key: string]: components["schemas"]["Distribution"];
            };
        };
        MoveStep: "checking" | "stopping" | "keeping" | "moving";
        MoveView: {
            actor: string;
            at: components["schemas"]["i64"];
            cancellable: boolean;
            detail: string;
            expiresAt: components["schemas"]["i64"];
            group: components["schemas"]["GroupName"];
            override: components["schemas"]["Override"];
            step: components["schemas"]["MoveStep"];
        };
        NonBlank: string;
        Notice: {
            alarmId: string;
            criteriaIndex?: number | null;
            destinationGroup?: components["schemas"]["DestinationName"] | null;
            escalated: boolean;
            messageId: components["schemas"]["MessageId"];
            priority: components["schemas"]["Priority"];
            receivedAt: components["schemas"]["i64"];
            senderId: components["schemas"]["SenderId"];
            signalCode: components["schemas"]["SignalCode"];
            text?: string | null;
        };
        OffsetChange: {
            from?: number | null;
            partition: number;
            passed: number;
            repeated: number;
            to: number;
            topic: string;
        };
        OffsetRange: {
            first: number;
            last: number;
            partition: number;
        };
        OffsetUndo: {
            command: components["schemas"]["Command"];
            group: components["schemas"]["GroupName"];
            offsets: components["schemas"]["PartitionOffset"][];
        };
        OneOrMany_Alarm: {
            criteriaIndex?: number | null;
            destinationGroup?: components["schemas"]["DestinationName"] | null;
            messageId: components["schemas"]["MessageId"];
            senderId: components["schemas"]["SenderId"];
            signalCode: components["schemas"]["SignalCode"];
            text?: string | null;
            ttlMs?: number | null;
        } | {
            criteriaIndex?: number | null;
            destinationGroup?: components["schemas"]["DestinationName"] | null;
            messageId: components["schemas"]["MessageId"];
            senderId: components["schemas"]["SenderId"];
            signalCode: components["schemas"]["SignalCode"];
            text?: string | null;
            ttlMs?: number | null;
        }[];
        OneOrMany_AlarmReceipt: {
            alarmId: string;
        } | {
            alarmId: string;
        }[];
        OneOrMany_AttemptResult: {
            attempt: number;
            error?: string | null;
            exception?: string | null;
            id: components["schemas"]["LetterId"];
            ok: boolean;
            retryAfterMs?: number | null;
            sent?: boolean | null;
            service: components["schemas"]["ServiceName"];
            status?: number | null;
        } | {
            attempt: number;
            error?: string | null;
            exception?: string | null;
            id: components["schemas"]["LetterId"];
            ok: boolean;
            retryAfterMs?: number | null;
            sent?: boolean | null;
            service: components["schemas"]["ServiceName"];
            status?: number | null;
        }[];
        OneOrMany_DeadLetter: {
            auth?: components["schemas"]["Auth"];
            correlationId?: string | null;
            error?: string | null;
            exception?: string | null;
            id: components["schemas"]["LetterId"];
            idempotencyKey?: string | null;
            imported?: components["schemas"]["Imported"] | null;
            orderKey?: string | null;
            origin?: components["schemas"]["Origin"];
            payload?: components["schemas"]["Payload"] | null;
            policy?: string | null;
            queue?: components["schemas"]["QueueName"] | null;
            record?: components["schemas"]["KafkaRecord"] | null;
            replaces?: components["schemas"]["Replaces"] | null;
            request?: components["schemas"]["Request"] | null;
            retryAfterMs?: number | null;
            returned?: boolean | null;
            sent?: boolean | null;
            service: components["schemas"]["ServiceName"];
            status?: number | null;
            target?: components["schemas"]["DependencyName"] | null;
            unprovenTopic?: boolean | null;
        } | {
            auth?: components["schemas"]["Auth"];
            correlationId?: string | null;
            error?: string | null;
            exception?: string | null;
            id: components["schemas"]["LetterId"];
            idempotencyKey?: string | null;
            imported?: components["schemas"]["Imported"] | null;
            orderKey?: string | null;
            origin?: components["schemas"]["Origin"];
            payload?: components["schemas"]["Payload"] | null;
            policy?: string | null;
            queue?: components["schemas"]["QueueName"] | null;
            record?: components["schemas"]["KafkaRecord"] | null;
            replaces?: components["schemas"]["Replaces"] | null;
            request?: components["schemas"]["Request"] | null;
            retryAfterMs?: number | null;
            returned?: boolean | null;
            sent?: boolean | null;
            service: components["schemas"]["ServiceName"];
            status?: number | null;
            target?: components["schemas"]["DependencyName"] | null;
            unprovenTopic?: boolean | null;
        }[];
        OneOrMany_Heartbeat: {
            dependencies?: {
                [key: string]: components["schemas"]["DependencyStatus"];
            };
            gauges?: {
                [key: string]: number;
            };
            generation?: number | null;
            heartbeatIntervalMs?: number | null;
            instance: components["schemas"]["InstanceId"];
            problem?: string | null;
            queues?: components["schemas"]["QueueReport"][];
            ready?: boolean | null;
            service: components["schemas"]["ServiceName"];
            status?: components["schemas"]["InstanceStatus"];
            uncontrolled?: components["schemas"]["UncontrolledConsumer"][];
        } | {
            dependencies?: {
                [key: string]: components["schemas"]["DependencyStatus"];
            };
            gauges?: {
                [key: string]: number;
            };
            generation?: number | null;
            heartbeatIntervalMs?: number | null;
            instance: components["schemas"]["InstanceId"];
            problem?: string | null;
            queues?: components["schemas"]["QueueReport"][];
            ready?: boolean | null;
            service: components["schemas"]["ServiceName"];
            status?: components["schemas"]["InstanceStatus"];
            uncontrolled?: components["schemas"]["UncontrolledConsumer"][];
        }[];
        OneOrMany_LetterReceipt: {
            id: string;
            reason: string;
            verdict: components["schemas"]["Verdict"];
        } | {
            id: string;
            reason: string;
            verdict: components["schemas"]["Verdict"];
        }[];
        OneOrMany_Metric: {
            correlationId?: string | null;
            duration?: number | null;
            eventType: string;
            id?: string | null;
            metrics?: {
                [key: string]: number;
            };
            ownerId?: string | null;
            ownerType?: string | null;
            timestamp?: components["schemas"]["i64"] | null;
            userId?: string | null;
        } | {
            correlationId?: string | null;
            duration?: number | null;
            eventType: string;
            id?: string | null;
            metrics?: {
                [key: string]: number;
            };
            ownerId?: string | null;
            ownerType?: string | null;
            timestamp?: components["schemas"]["i64"] | null;
            userId?: string | null;
        }[];
        OneOrMany_Override: {
            all?: boolean | null;
            by?: string | null;
            command: components["schemas"]["Command"];
            consumers?: number | null;
            direct?: boolean | null;
            dryRun?: boolean | null;
            filter?: components["schemas"]["LetterFilter"] | null;
            force?: boolean | null;
            group?: components["schemas"]["GroupName"] | null;
            id?: string | null;
            letters?: components["schemas"]["LetterId"][] | null;
            limited?: boolean | null;
            offset?: number | null;
            offsets?: components["schemas"]["PartitionOffset"][] | null;
            overflow?: boolean | null;
            overrideId?: string | null;
            partition?: number | null;
            pauseId?: string | null;
            queue?: components["schemas"]["QueueName"] | null;
            rate?: number | null;
            reason?: string | null;
            rule?: components["schemas"]["RuleName"] | null;
            selection?: string | null;
            service?: components["schemas"]["ServiceName"] | null;
            to?: string | null;
            toTopic?: boolean | null;
            topic?: string | null;
            ttl?: components["schemas"]["Span"] | null;
        } | {
            all?: boolean | null;
            by?: string | null;
            command: components["schemas"]["Command"];
            consumers?: number | null;
            direct?: boolean | null;
            dryRun?: boolean | null;
            filter?: components["schemas"]["LetterFilter"] | null;
            force?: boolean | null;
            group?: components["schemas"]["GroupName"] | null;
            id?: string | null;
            letters?: components["schemas"]["LetterId"][] | null;
            limited?: boolean | null;
            offset?: number | null;
            offsets?: components["schemas"]["PartitionOffset"][] | null;
            overflow?: boolean | null;
            overrideId?: string | null;
            partition?: number | null;
            pauseId?: string | null;
            queue?: components["schemas"]["QueueName"] | null;
            rate?: number | null;
            reason?: string | null;
            rule?: components["schemas"]["RuleName"] | null;
            selection?: string | null;
            service?: components["schemas"]["ServiceName"] | null;
            to?: string | null;
            toTopic?: boolean | null;
            topic?: string | null;
            ttl?: components["schemas"]["Span"] | null;
        }[];
        OneOrMany_Registration: {
            capabilities?: string[];
            dependencies?: components["schemas"]["DependencyName"][];
            description?: string | null;
            healthUrl?: string | null;
            heartbeatIntervalMs?: number | null;
            instance: components["schemas"]["InstanceId"];
            labels?: {
                [key: string]: string;
            };
            metricsUrl?: string | null;
            port?: number | null;
            queues?: components["schemas"]["QueueSpec"][];
            service: components["schemas"]["ServiceName"];
            url?: string | null;
            version?: string | null;
        } | {
            capabilities?: string[];
            dependencies?: components["schemas"]["DependencyName"][];
            description?: string | null;
            healthUrl?: string | null;
            heartbeatIntervalMs?: number | null;
            instance: components["schemas"]["InstanceId"];
            labels?: {
                [key: string]: string;
            };
            metricsUrl?: string | null;
            port?: number | null;
            queues?: components["schemas"]["QueueSpec"][];
            service: components["schemas"]["ServiceName"];
            url?: string | null;
            version?: string | null;
        }[];
        OpenAttempt: {
            attempt: number;
            isProbe?: boolean;
            since: components["schemas"]["i64"];
            timeout: components["schemas"]["i64"];
        };
        Origin: "internal" | "external";
        Override: {
            all?: boolean | null;
            by?: string | null;
            command: components["schemas"]["Command"];
            consumers?: number | null;
            direct?: boolean | null;
            dryRun?: boolean | null;
            filter?: components["schemas"]["LetterFilter"] | null;
            force?: boolean | null;
            group?: components["schemas"]["GroupName"] | null;
            id?: string | null;
            letters?: components["schemas"]["LetterId"][] | null;
            limited?: boolean | null;
            offset?: number | null;
            offsets?: components["schemas"]["PartitionOffset"][] | null;
            overflow?: boolean | null;
            overrideId?: string | null;
            partition?: number | null;
            pauseId?: string | null;
            queue?: components["schemas"]["QueueName"] | null;
            rate?: number | null;
            reason?: string | null;
            rule?: components["schemas"]["RuleName"] | null;
            selection?: string | null;
            service?: components["schemas"]["ServiceName"] | null;
            to?: string | null;
            toTopic?: boolean | null;
            topic?: string | null;
            ttl?: components["schemas"]["Span"] | null;
        };
        OverridePage: {
            overrides: components["schemas"]["OverrideView"][];
            total: number;
        };
        OverrideState: "unanswered" | "pending" | "overdue" | "applied" | "done" | "no-instances" | "superseded" | "rejected";
        OverrideStatus: {
            answer?: components["schemas"]["Decision"] | null;
            decisions: components["schemas"]["Decision"][];
            detail: string;
            final: boolean;
            id: string;
            instances?: components["schemas"]["Confirmations"] | null;
            rejection?: components["schemas"]["Rejected"] | null;
            state: components["schemas"]["OverrideState"];
        };
        OverrideView: {
            actor?: string;
            at: components["schemas"]["i64"];
            effect?: string;
            expiresAt?: components["schemas"]["i64"] | null;
            id?: string;
            override: components["schemas"]["Override"];
        };
        Overview: {
            alarms?: components["schemas"]["AlarmTotals"] | null;
            at: components["schemas"]["i64"];
            budgets?: components["schemas"]["BudgetView"][];
            configWarning?: string | null;
            connectProblems?: string[];
            counts: components["schemas"]["Counts"];
            dependencies: components["schemas"]["DependencyRow"][];
            dependenciesTotal: number;
            frozen: boolean;
            groups: components["schemas"]["GroupConcern"][];
            groupsTotal: number;
            idleRules: components["schemas"]["RuleName"][];
            idleRulesTotal: number;
            letters?: components["schemas"]["LetterTotals"] | null;
            limited?: boolean;
            limits?: components["schemas"]["LimitView"][];
            now: components["schemas"]["i64"];
            overrides: components["schemas"]["OverrideView"][];
            overridesTotal: number;
            pauses: components["schemas"]["Pause"][];
            pausesTotal: number;
            services: components["schemas"]["ServiceRow"][];
            stale: boolean;
            staleReason?: string | null;
            total: number;
            unconfirmedRules?: components["schemas"]["UnconfirmedRule"][];
            watchedGroups?: number;
            worstGroups?: components["schemas"]["GroupConcern"][];
        };
        ParkCause: "exhausted" | "deadline" | "unrepeatable" | "policy" | "adopted" | "no-caller" | "unknown-policy" | "imported" | "refused" | "too-large" | "skipped" | "too-many-targets";
        PartitionLag: {
            ageMs?: number | null;
            committed?: number | null;
            consumeRate?: number | null;
            drainMs?: number | null;
            end?: number | null;
            held?: number | null;
            lag?: number | null;
            lost?: number | null;
            partition: number;
            produceRate?: number | null;
            retentionMs?: number | null;
            start?: number | null;
            status: components["schemas"]["GroupStatus"];
            topic: string;
            upperBound?: boolean;
        };
        PartitionOffset: {
            offset: number;
            partition: number;
            topic: string;
        };
        Pause: {
            actor?: string;
            expiresAt?: components["schemas"]["i64"] | null;
            queue?: components["schemas"]["QueueName"] | null;
            reason?: string | null;
            scaledToZero?: boolean;
            service: components["schemas"]["ServiceName"];
            source: string;
        };
        Payload: unknown;
        Peek: {
            group: string;
            note?: string | null;
            partitions: components["schemas"]["PeekedPartition"][];
        };
        PeekedBytes: {
            about: string;
            cut: boolean;
            format: components["schemas"]["PeekedFormat"];
            text: string;
        };
        PeekedFormat: "json" | "avro" | "text" | "binary";
        PeekedHeader: {
            name: string;
            value?: string | null;
        };
        PeekedPartition: {
            committed?: number | null;
            kcat?: string | null;
            lag?: number | null;
            note?: string | null;
            partition: number;
            records: components["schemas"]["PeekedRecord"][];
            skip?: string | null;
            status: components["schemas"]["GroupStatus"];
            topic: string;
        };
        PeekedRecord: {
            at?: components["schemas"]["i64"] | null;
            headers: components["schemas"]["PeekedHeader"][];
            key?: components["schemas"]["PeekedBytes"] | null;
            offset: number;
            value?: components["schemas"]["PeekedBytes"] | null;
        };
        Pointer: {
            offset: number;
            partition: number;
            removedAt?: components["schemas"]["i64"] | null;
            topic: string;
        };
        Priority: "urgent" | "normal";
        Problem: {
            detail: string;
            status: number;
            title: string;
        };
        QueueName: string;
        QueuePeaks: {
            ageMs?: number | null;
            consumers?: number | null;
            fewestConsumers?: number | null;
            lag?: number | null;
            lagAt?: components["schemas"]["i64"] | null;
            name: string;
        };
        QueueReport: {
            backlog?: number | null;
            busyMs?: number | null;
            consumers?: number | null;
            failed?: number | null;
            name: components["schemas"]["QueueName"];
            paused?: boolean | null;
            pausedByApplication?: boolean | null;
            processed?: number | null;
        };
        QueueSpec: {
            consumers?: number | null;
            group?: components["schemas"]["GroupName"] | null;
            name: components["schemas"]["QueueName"];
            perInstance?: boolean | null;
            replay?: boolean | null;
            retries?: components["schemas"]["RetryTopics"][];
            throttle?: boolean | null;
            topics?: string[];
        };
        QueueView: {
            actor?: string;
            ageMs?: number | null;
            autoscale?: components["schemas"]["AutoscaleView"] | null;
            backlog?: number | null;
            consumers?: number | null;
            control?: components["schemas"]["ControlState"] | null;
            drainMs?: number | null;
            expiresAt?: components["schemas"]["i64"] | null;
            group?: components["schemas"]["GroupName"] | null;
            lag?: number | null;
            name: components["schemas"]["QueueName"];
            offsetsAtRisk?: string | null;
            paused: boolean;
            perInstance?: boolean;
            reason?: string | null;
            retries?: components["schemas"]["RetryTopics"][];
            source: string;
            status: components["schemas"]["GroupStatus"];
            throttle?: components["schemas"]["ThrottleView"] | null;
            topics: string[];
            unapplied?: string | null;
            upperBound?: boolean;
            wantedConsumers?: number | null;
        };
        ReceiverName: string;
        ReceiverStatus: "unknown" | "up" | "failing" | "silent" | "down";
        ReceiverTest: {
            results: components["schemas"]["CallResult"][];
        };
        ReceiverView: {
            error?: string | null;
            failed: number;
            latencyMs?: number | null;
            open: number;
            status: components["schemas"]["ReceiverStatus"];
            succeeded: number;
        };
        Registration: {
            capabilities?: string[];
            dependencies?: components["schemas"]["DependencyName"][];
            description?: string | null;
            healthUrl?: string | null;
            heartbeatIntervalMs?: number | null;
            instance: components["schemas"]["InstanceId"];
            labels?: {
                [key: string]: string;
            };
            metricsUrl?: string | null;
            port?: number | null;
            queues?: components["schemas"]["QueueSpec"][];
            service: components["schemas"]["ServiceName"];
            url?: string | null;
            version?: string | null;
        };
        Rejected: {
            at: components["schemas"]["i64"];
            count?: number | null;
            error: string;
            offset: number;
            offsets?: components["schemas"]["OffsetRange"][];
            partition: number;
            topic: string;
            value: string;
        };
        RejectedPage: {
            complete: boolean;
            next?: string | null;
            rejected: components["schemas"]["TailEntry_Rejected"][];
        };
        Replaces: {
            by?: string | null;
            id: components["schemas"]["LetterId"];
            reason?: string | null;
        };
        ReplayRoute: "consumer" | "topic";
        Replicas: {
            replicas: number;
            service: string;
        };
        Request: {
            body?: string | null;
            bodyBase64?: string | null;
            headers?: {
                [key: string]: string;
            };
            method: string;
            url: string;
        };
        RetryTopics: {
            group: components["schemas"]["GroupName"];
            topics: string[];
        };
        Role: "viewer" | "operator" | "service";
        RuleAction: "pause" | "scale" | "throttle" | "alert";
        RuleMatches: {
            states: {
                [key: string]: number;
            };
            summary: string;
            total: number;
        };
        RuleName: string;
        RulePage: {
            rules: components["schemas"]["RuleRow"][];
            total: number;
        };
        RuleQueueView: {
            name: components["schemas"]["QueueName"];
            since?: components["schemas"]["i64"] | null;
            state: components["schemas"]["RuleState"];
        };
        RuleRow: components["schemas"]["RuleView"] & {
            action?: components["schemas"]["RuleAction"] | null;
            consumers?: number | null;
            group?: components["schemas"]["GroupName"] | null;
            idle: boolean;
            matches?: components["schemas"]["RuleMatches"] | null;
            queue?: string | null;
            rate?: number | null;
            service: string;
        };
        RuleState: "quiet" | "pending" | "unconfirmed" | "firing" | "trying" | "disabled" | "frozen" | "no-data";
        RuleView: {
            dryRun: boolean;
            heldBy?: components["schemas"]["OverrideView"] | null;
            holds?: boolean | null;
            name: components["schemas"]["RuleName"];
            queues?: components["schemas"]["RuleQueueView"][];
            shared?: boolean;
            signals: {
                [key: string]: unknown;
            };
            since?: components["schemas"]["i64"] | null;
            state: components["schemas"]["RuleState"];
            when?: string | null;
        };
        ScalingHold: "unknown" | "paused" | "frozen" | "overruled" | "throttled" | "dependency" | "settling" | "stalled" | "hot" | "saturated" | "limit";
        ScalingStats: {
            ageMs?: number | null;
            capacity?: number | null;
            inputRate?: number | null;
            lag?: number | null;
            needed?: number | null;
            partitions?: number | null;
        };
        ScheduleState: "open" | "closed" | "disabled" | "frozen";
        ScheduleView: {
            current?: components["schemas"]["ScheduleWindow"] | null;
            does: string;
            dryRun: boolean;
            name: components["schemas"]["RuleName"];
            next?: components["schemas"]["ScheduleWindow"] | null;
            state: components["schemas"]["ScheduleState"];
            timing: string;
        };
        ScheduleWindow: {
            end: components["schemas"]["i64"];
            start: components["schemas"]["i64"];
        };
        SearchResults: {
            instances: components["schemas"]["InstanceMatch"][];
            instancesTotal: number;
            topics: components["schemas"]["TopicMatch"][];
            topicsTotal: number;
        };
        SenderId: string;
        ServiceName: string;
        ServiceRow: {
            ageMs?: number | null;
            consumers?: number | null;
            control?: components["schemas"]["ControlState"] | null;
            description?: string | null;
            instances: number;
            lag?: number | null;
            liveInstances: number;
            moreWhy?: number;
            name: components["schemas"]["ServiceName"];
            parkedLetters: number;
            paused: boolean;
            pausedQueues: number;
            queues: number;
            readyInstances: number;
            severity: components["schemas"]["Severity"];
            status: components["schemas"]["ServiceStatus"];
            upperBound?: boolean;
            waitingLetters: number;
            why: string[];
        };
        ServiceStatus: "unknown" | "starting" | "up" | "degraded" | "down" | "idle";
        ServiceView: {
            alive: boolean;
            control?: components["schemas"]["ControlState"] | null;
            dependencies: {
                [key: string]: components["schemas"]["DependencyStatus"];
            };
            description?: string | null;
            generation: number;
            instances: components["schemas"]["InstanceView"][];
            labels?: {
                [key: string]: string;
            };
            lag?: number | null;
            limits?: components["schemas"]["LimitView"][];
            name: components["schemas"]["ServiceName"];
            overrides: components["schemas"]["OverrideView"][];
            paused: boolean;
            queues: components["schemas"]["QueueView"][];
            ready: boolean;
            rules: components["schemas"]["RuleView"][];
            schedules?: components["schemas"]["ScheduleView"][];
            status: components["schemas"]["ServiceStatus"];
            upperBound?: boolean;
            whyUnknown?: string | null;
            windows: {
                [key: string]: components["schemas"]["HealthWindow"];
            };
        };
        Severity: "critical" | "warning" | "notice" | "ok";
        SignalCode: string;
        SkipCause: "down" | "silent" | "busy" | "no-queue" | "not-reached" | "already-delivered";
        SkippedReceiver: {
            at: components["schemas"]["i64"];
            cause: components["schemas"]["SkipCause"];
            receiver: components["schemas"]["ReceiverName"];
        };
        SlowEvent: {
            correlationId?: string | null;
            duration: number;
            id?: string | null;
            ownerId?: string | null;
            timestamp: components["schemas"]["i64"];
            userId?: string | null;
        };
        Span: string;
        StatusFilter: number | string;
        TailEntry_Decision: {
            at?: components["schemas"]["i64"];
            by?: string | null;
            changed?: boolean;
            command?: string;
            consumers?: number | null;
            dryRun?: boolean;
            expiresAt?: components["schemas"]["i64"] | null;
            generation?: number | null;
            group?: components["schemas"]["GroupName"] | null;
            incomplete?: boolean;
            instances?: components["schemas"]["InstanceId"][];
            letter?: components["schemas"]["LetterId"] | null;
            limit?: string | null;
            offsets?: components["schemas"]["OffsetChange"][];
            overrideId?: string | null;
            previousConsumers?: number | null;
            queue?: components["schemas"]["QueueName"] | null;
            rate?: number | null;
            reason?: string;
            rule?: components["schemas"]["RuleName"] | null;
            selection?: string | null;
            service?: components["schemas"]["ServiceName"] | null;
            signals?: {
                [key: string]: unknown;
            };
            source?: string;
            tenant?: components["schemas"]["DecisionTenant"] | null;
            undo?: components["schemas"]["OffsetUndo"] | null;
            undoCommand?: string | null;
        } & {
            position: string;
        };
        TailEntry_Rejected: {
            at: components["schemas"]["i64"];
            count?: number | null;
            error: string;
            offset: number;
            offsets?: components["schemas"]["OffsetRange"][];
            partition: number;
            topic: string;
            value: string;
        } & {
            position: string;
        };
        ThrottleView: {
            effect: string;
            expiresAt?: components["schemas"]["i64"] | null;
            limiting: boolean;
            rate: number;
            reason?: string | null;
            source: string;
        };
        Timeline: {
            complete: boolean;
            entries: components["schemas"]["TimelineEntry"][];
            from: components["schemas"]["i64"];
            next?: string | null;
            notes: string[];
            queues: components["schemas"]["QueuePeaks"][];
            to: components["schemas"]["i64"];
        };
        TimelineEntry: {
            actor?: string | null;
            at: components["schemas"]["i64"];
            kind: components["schemas"]["EntryKind"];
            label: string;
            lag?: number | null;
            position: string;
            queue?: components["schemas"]["QueueName"] | null;
            target: string;
            text: string;
        };
        TopicMatch: {
            group?: string | null;
            queue?: string | null;
            service?: string | null;
            topic: string;
        };
        UnconfirmedRule: {
            reason: string;
            rule: components["schemas"]["RuleName"];
        };
        UncontrolledConsumer: {
            group?: string | null;
            kind?: string | null;
            name: components["schemas"]["QueueName"];
        };
        Verdict: "retry" | "return" | "park";
        i64: number;
    };
    responses: never;
    parameters: never;
    requestBodies: never;
    headers: never;
    pathItems: never;
}
export type $defs = Record<string, never>;
export interface operations {
    listAlarms: {
        parameters: {
            query?: {
                state?: components["schemas"]["AlarmState"];
                escalated?: boolean;
                priority?: components["schemas"]["Priority"];
                messageId?: components["schemas"]["MessageId"];
                senderId?: components["schemas"]["SenderId"];
                signalCode?: components["schemas"]["SignalCode"];
                destinationGroup?: components["schemas"]["DestinationName"];
                receiver?: components["schemas"]["ReceiverName"];
                since?: string;
                until?: string;
                limit?: number;
                cursor?: string;
            };
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["AlarmPage"];
                };
            };
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/problem+json": components["schemas"]["Problem"];
                };
            };
        };
    };
    postAlarms: {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["OneOrMany_Alarm"];
            };
        };
        responses: {
            202: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["OneOrMany_AlarmReceipt"];
                };
            };
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/problem+json": components["schemas"]["Problem"];
                };
            };
        };
    };
    getAlarmSummary: {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["AlarmSummary"];
                };
            };
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/problem+json": components["schemas"]["Problem"];
                };
            };
        };
    };
    getAlarm: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                alarmId: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["DescribedAlarm"];
                };
            };
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/problem+json": components["schemas"]["Problem"];
                };
            };
        };
    };
    getCluster: {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ClusterView"];
                };
            };
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/problem+json": components["schemas"]["Problem"];
                };
            };
        };
    };
    postLetters: {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["OneOrMany_DeadLetter"];
            };
        };
        responses: {
            202: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["OneOrMany_LetterReceipt"];
                };
            };
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/problem+json": components["schemas"]["Problem"];
                };
            };
        };
    };
    listDecisions: {
        parameters: {
            query?: {
                service?: components["schemas"]["ServiceName"];
                serviceContains?: components["schemas"]["NonBlank"];
                queue?: components["schemas"]["QueueName"];
                group?: components["schemas"]["GroupName"];
                overrideId?: components["schemas"]["NonBlank"];
                source?: components["schemas"]["NonBlank"];
                command?: components["schemas"]["NonBlank"];
                changed?: boolean;
                q?: components["schemas"]["NonBlank"];
                since?: string;
                until?: string;
                limit?: number;
                cursor?: string;
            };
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["DecisionPage"];
                };
            };
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/problem+json": components["schemas"]["Problem"];
                };
            };
        };
    };
    listGroups: {
        parameters: {
            query?: {
                q?: components["schemas"]["NonBlank"];
                status?: components["schemas"]["GroupStatus"];
                sort?: components["schemas"]["GroupSort"];
                offset?: number;
                limit?: number;
            };
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    "X-Total-Count"?: number;
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["GroupLag"][];
                };
            };
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/problem+json": components["schemas"]["Problem"];
                };
            };
        };
    };
    getGroup: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                group: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["GroupLag"];
                };
            };
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/problem+json": components["schemas"]["Problem"];
                };
            };
        };
    };
    postHeartbeats: {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["OneOrMany_Heartbeat"];
            };
        };
        responses: {
            202: {
                headers: {
                    [name: string]: unknown;
                };
                content?: never;
            };
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/problem+json": components["schemas"]["Problem"];
                };
            };
        };
    };
    getHistory: {
        parameters: {
            query?: {
                service?: components["schemas"]["ServiceName"];
                queue?: components["schemas"]["QueueName"];
                group?: components["schemas"]["GroupName"];
                since?: string;
                until?: string;
            };
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["History"];
                };
            };
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/problem+json": components["schemas"]["Problem"];
                };
            };
        };
    };
    getLetter: {
        parameters: {
            query: {
                service: components["schemas"]["ServiceName"];
                id: components["schemas"]["LetterId"];
            };
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["DescribedLetter"];
                };
            };
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/problem+json": components["schemas"]["Problem"];
                };
            };
        };
    };
    editLetter: {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["EditRequest"];
            };
        };
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["EditReceipt"];
                };
            };
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/problem+json": components["schemas"]["Problem"];
                };
            };
        };
    };
    exportLetter: {
        parameters: {
            query: {
                service: components["schemas"]["ServiceName"];
                id: components["schemas"]["LetterId"];
            };
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ExportPage"];
                };
            };
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/problem+json": components["schemas"]["Problem"];
                };
            };
        };
    };
    getLetterPayload: {
        parameters: {
            query: {
                service: components["schemas"]["ServiceName"];
                id: components["schemas"]["LetterId"];
            };
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["LetterPayload"];
                };
            };
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/problem+json": components["schemas"]["Problem"];
                };
            };
        };
    };
    listLetters: {
        parameters: {
            query?: {
                service?: components["schemas"]["ServiceName"];
                state?: components["schemas"]["LetterState"];
                target?: components["schemas"]["DependencyName"];
                status?: string;
                id?: string;
                row?: string;
                error?: string;
                since?: string;
                until?: string;
                limit?: number;
                cursor?: string;
            };
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["LetterPage"];
                };
            };
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/problem+json": components["schemas"]["Problem"];
                };
            };
        };
    };
    exportLetters: {
        parameters: {
            query?: {
                service?: components["schemas"]["ServiceName"];
                state?: components["schemas"]["LetterState"];
                target?: components["schemas"]["DependencyName"];
                status?: string;
                id?: string;
                row?: string;
                error?: string;
                since?: string;
                until?: string;
                limit?: number;
                cursor?: string;
            };
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ExportPage"];
                };
            };
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/problem+json": components["schemas"]["Problem"];
                };
            };
        };
    };
    importLetters: {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["DeadLetter"][];
            };
        };
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ImportResult"][];
                };
            };
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/problem+json": components["schemas"]["Problem"];
                };
            };
        };
    };
    getLetterSummary: {
        parameters: {
            query?: {
                service?: components["schemas"]["ServiceName"];
            };
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["LetterSummary"];
                };
            };
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/problem+json": components["schemas"]["Problem"];
                };
            };
        };
    };
    listLimits: {
        parameters: {
            query?: {
                service?: components["schemas"]["ServiceName"];
            };
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["LimitPage"];
                };
            };
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/problem+json": components["schemas"]["Problem"];
                };
            };
        };
    };
    listMetrics: {
        parameters: {
            query?: {
                since?: components["schemas"]["Span"];
                from?: string;
                to?: string;
                ownerType?: string;
                noOwnerType?: boolean;
                q?: components["schemas"]["NonBlank"];
                offset?: number;
                limit?: number;
                step?: components["schemas"]["Span"];
            };
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    "X-Total-Count"?: number;
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["MetricRange"];
                };
            };
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/problem+json": components["schemas"]["Problem"];
                };
            };
        };
    };
    postMetrics: {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["OneOrMany_Metric"];
            };
        };
        responses: {
            202: {
                headers: {
                    [name: string]: unknown;
                };
                content?: never;
            };
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/problem+json": components["schemas"]["Problem"];
                };
            };
        };
    };
    getMetric: {
        parameters: {
            query?: {
                since?: components["schemas"]["Span"];
                from?: string;
                to?: string;
                ownerType?: string;
                noOwnerType?: boolean;
                q?: components["schemas"]["NonBlank"];
                offset?: number;
                limit?: number;
                step?: components["schemas"]["Span"];
            };
            header?: never;
            path: {
                eventType: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["MetricRange"];
                };
            };
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/problem+json": components["schemas"]["Problem"];
                };
            };
        };
    };
    getSpec: {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": Record<string, never>;
                };
            };
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/problem+json": components["schemas"]["Problem"];
                };
            };
        };
    };
    followOverride: {
        parameters: {
            query: {
                id: components["schemas"]["NonBlank"];
                since?: string;
                wait?: components["schemas"]["Span"];
            };
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["OverrideStatus"];
                };
            };
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/problem+json": components["schemas"]["Problem"];
                };
            };
        };
    };
    listOverrides: {
        parameters: {
            query?: {
                service?: components["schemas"]["ServiceName"];
                serviceContains?: components["schemas"]["NonBlank"];
                command?: components["schemas"]["Command"];
                offset?: number;
                limit?: number;
            };
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["OverridePage"];
                };
            };
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/problem+json": components["schemas"]["Problem"];
                };
            };
        };
    };
    postOverrides: {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["OneOrMany_Override"];
            };
        };
        responses: {
            202: {
                headers: {
                    [name: string]: unknown;
                };
                content?: never;
            };
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/problem+json": components["schemas"]["Problem"];
                };
            };
        };
    };
    getOverview: {
        parameters: {
            query?: {
                q?: components["schemas"]["NonBlank"];
                status?: components["schemas"]["ServiceStatus"];
                attention?: boolean;
                paused?: boolean;
                offset?: number;
                limit?: number;
            };
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["DescribedOverview"];
                };
            };
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/problem+json": components["schemas"]["Problem"];
                };
            };
        };
    };
    peek: {
        parameters: {
            query?: {
                topic?: string;
                partition?: number;
                count?: number;
                limit?: number;
            };
            header?: never;
            path: {
                group: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Peek"];
                };
            };
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/problem+json": components["schemas"]["Problem"];
                };
            };
        };
    };
    testReceiver: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                receiver: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ReceiverTest"];
                };
            };
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/problem+json": components["schemas"]["Problem"];
                };
            };
        };
    };
    postRegistrations: {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["OneOrMany_Registration"];
            };
        };
        responses: {
            202: {
                headers: {
                    [name: string]: unknown;
                };
                content?: never;
            };
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/problem+json": components["schemas"]["Problem"];
                };
            };
        };
    };
    listRejected: {
        parameters: {
            query?: {
                topic?: components["schemas"]["NonBlank"];
                q?: components["schemas"]["NonBlank"];
                since?: string;
                until?: string;
                limit?: number;
                cursor?: string;
            };
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["RejectedPage"];
                };
            };
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/problem+json": components["schemas"]["Problem"];
                };
            };
        };
    };
    getReplicas: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                service: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Replicas"];
                };
            };
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/problem+json": components["schemas"]["Problem"];
                };
            };
        };
    };
    postResults: {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["OneOrMany_AttemptResult"];
            };
        };
        responses: {
            202: {
                headers: {
                    [name: string]: unknown;
                };
                content?: never;
            };
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/problem+json": components["schemas"]["Problem"];
                };
            };
        };
    };
    listRules: {
        parameters: {
            query?: {
                service?: components["schemas"]["ServiceName"];
                group?: components["schemas"]["GroupName"];
                rule?: components["schemas"]["RuleName"];
                state?: components["schemas"]["RuleState"];
                q?: components["schemas"]["NonBlank"];
                offset?: number;
                limit?: number;
            };
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["RulePage"];
                };
            };
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/problem+json": components["schemas"]["Problem"];
                };
            };
        };
    };
    search: {
        parameters: {
            query: {
                q: components["schemas"]["NonBlank"];
                limit?: number;
            };
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["SearchResults"];
                };
            };
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/problem+json": components["schemas"]["Problem"];
                };
            };
        };
    };
    listServices: {
        parameters: {
            query?: {
                q?: components["schemas"]["NonBlank"];
                status?: components["schemas"]["ServiceStatus"];
                offset?: number;
                limit?: number;
            };
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    "X-Total-Count"?: number;
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ServiceView"][];
                };
            };
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/problem+json": components["schemas"]["Problem"];
                };
            };
        };
    };
    getService: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                name: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ServiceView"];
                };
            };
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/problem+json": components["schemas"]["Problem"];
                };
            };
        };
    };
    getStatus: {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["FleetView"];
                };
            };
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/problem+json": components["schemas"]["Problem"];
                };
            };
        };
    };
    listen: {
        parameters: {
            query?: {
                events?: string;
            };
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "text/event-stream": string;
                };
            };
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/problem+json": components["schemas"]["Problem"];
                };
            };
        };
    };
    getTimeline: {
        parameters: {
            query?: {
                at?: string;
                since?: string;
                until?: string;
                limit?: number;
                cursor?: string;
            };
            header?: never;
            path: {
                service: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Timeline"];
                };
            };
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/problem+json": components["schemas"]["Problem"];
                };
            };
        };
    };
    listTopics: {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": string[];
                };
            };
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/problem+json": components["schemas"]["Problem"];
                };
            };
        };
    };
    getIdentity: {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Identity"];
                };
            };
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/problem+json": components["schemas"]["Problem"];
                };
            };
        };
    };
    getHealth: {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "text/plain": string;
                };
            };
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/problem+json": components["schemas"]["Problem"];
                };
            };
        };
    };
    scrape: {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "text/plain": string;
                };
            };
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/problem+json": components["schemas"]["Problem"];
                };
            };
        };
    };
    getReadiness: {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "text/plain": string;
                };
            };
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/problem+json": components["schemas"]["Problem"];
                };
            };
        };
    };
    burrowClusters: {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": Record<string, never>;
                };
            };
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/problem+json": components["schemas"]["Problem"];
                    "application/json": unknown;
                };
            };
        };
    };
    burrowCluster: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                cluster: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": Record<string, never>;
                };
            };
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/problem+json": components["schemas"]["Problem"];
                    "application/json": unknown;
                };
            };
        };
    };
    burrowConsumers: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                cluster: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": Record<string, never>;
                };
            };
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/problem+json": components["schemas"]["Problem"];
                    "application/json": unknown;
                };
            };
        };
    };
    burrowConsumer: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                cluster: string;
                group: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": Record<string, never>;
                };
            };
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/problem+json": components["schemas"]["Problem"];
                    "application/json": unknown;
                };
            };
        };
    };
    burrowLag: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                cluster: string;
                group: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": Record<string, never>;
                };
            };
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/problem+json": components["schemas"]["Problem"];
                    "application/json": unknown;
                };
            };
        };
    };
    burrowStatus: {
        parameters: {
            query?: never;
            header?: never;
            path: {
                cluster: string;
                group: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": Record<string, never>;
                };
            };
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/problem+json": components["schemas"]["Problem"];
                    "application/json": unknown;
                };
            };
        };
    };
}
