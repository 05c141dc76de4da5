import { useApi } from "../api/queries";
import type { Alarm, Millis } from "../api/types";
import { Listing } from "../parts/Listing";
import { Loaded } from "../parts/Loaded";
import { Facts, Page, Panel } from "../parts/Page";
import { Status } from "../parts/Status";
import { Moment, Name } from "../parts/Text";
import { result, SKIP_CAUSES } from "../words/alarms";
import { count, failure, sentence, span } from "../words/figures";

export function AlarmPage({ name }: { name: string }) {
  const query = useApi<Alarm>(`alarms/${encodeURIComponent(name)}`);
  const known = query.isError ? undefined : query.data;
  return (
    <Page
      title={`Alarm ${known?.messageId ?? name}`}
      badges={known && <Status of={known.state} />}
      about={known?.text}
    >
      <Loaded query={query}>{(alarm) => <Details alarm={alarm} />}</Loaded>
    </Page>
  );
}

function Details({ alarm }: { alarm: Alarm }) {
  const step = (at?: Millis, reason?: string) =>
    at && (
      <>
        <Moment at={at} /> <span className="dim">after {span(at - alarm.receivedAt)}</span>
        {reason && <div className="remark">{sentence(reason)}</div>}
      </>
    );
  return (
    <>
      <div className="halves">
        <Panel title="Alarm">
          <Facts
            of={{
              Signal: alarm.signalCode,
              Sender: alarm.senderId,
              Criteria: alarm.criteriaIndex,
              Priority: alarm.priority,
              Group: alarm.destinationGroup ?? "none: no route matches it",
              "Alarm id": alarm.alarmId,
            }}
          />
        </Panel>
        <Panel title="Steps">
          <Facts
            of={{
              Received: <Moment at={alarm.receivedAt} />,
              "First attempt": step(alarm.processingAt),
              Escalated: step(alarm.escalatedAt, alarm.escalationReason),
              Dispatched: step(alarm.dispatchedAt),
              Abandoned: step(alarm.abandonedAt, alarm.abandonReason),
              Attempts: count(alarm.attempts),
            }}
          />
        </Panel>
      </div>
      <Panel title="Receivers">
        <Listing
          rows={alarm.receivers}
          rowKey={({ receiver }) => receiver}
          empty="No receiver has been tried."
          columns={[
            ["Receiver", (row) => <Name of={row.receiver} />, "lead"],
            ["Result", (row) => <Status of={result(row)} />],
            ["Last failure", (row) => row.failure && failure(row.failure), "prose"],
            ["Failures", (row) => count(row.failures), "figure"],
            ["Delivered", (row) => step(row.deliveredAt), "figure"],
          ]}
        />
      </Panel>
      {alarm.skipped.length > 0 && (
        <Panel title="Skipped receivers">
          <Listing
            rows={alarm.skipped}
            rowKey={({ receiver }) => receiver}
            columns={[
              ["Receiver", (row) => <Name of={row.receiver} />, "lead"],
              ["Why", ({ cause }) => sentence(SKIP_CAUSES[cause] ?? cause), "prose"],
              ["Skipped", (row) => step(row.at), "figure"],
            ]}
          />
        </Panel>
      )}
    </>
  );
}
