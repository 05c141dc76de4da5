import { useApi } from "../api/queries";
import type { Alarm, AlarmSummary, Paged } from "../api/types";
import { StartByPost } from "../parts/Empty";
import { anyOf, ChoiceFilter, SinceFilter, TextFilter } from "../parts/Filters";
import { CursorPager, Listing, LongListing, noMatch, PAGE_ROWS } from "../parts/Listing";
import { Loaded } from "../parts/Loaded";
import { Figures, Page, Panel } from "../parts/Page";
import { Status } from "../parts/Status";
import { Ago, Name } from "../parts/Text";
import { href, useRoute } from "../route";
import { count, span } from "../words/figures";

const STATES = anyOf("Any state", "escalated processing received dispatched abandoned");
const EXAMPLE = { messageId: "1041", signalCode: "TEST", senderId: "panel-7" };

function delivery({ receivers, escalated, state }: Alarm): string {
  if (receivers.length === 0) return "no receiver has been tried";
  const steps = receivers.map(({ receiver, deliveredAt, failures }) => {
    if (deliveredAt) return `delivered to ${receiver}`;
    return failures > 0 ? `failed at ${receiver}` : `trying ${receiver}`;
  });
  return steps.join(", ") + (escalated && state !== "escalated" ? "; it was escalated" : "");
}

export function AlarmsPage() {
  const { state, senderId, signalCode, messageId, since, cursor } = useRoute().params;
  const filter = { state, senderId, signalCode, messageId, since, cursor };
  const summary = useApi<AlarmSummary>("alarms/summary");
  const list = useApi<Paged & { alarms: Alarm[] }>("alarms", { ...filter, limit: PAGE_ROWS });
  const tools = (
    <>
      <TextFilter param="messageId" label="Message id" />
      <TextFilter param="senderId" label="Sender" />
      <TextFilter param="signalCode" label="Signal" />
      <ChoiceFilter param="state" label="State" choices={STATES} />
      <SinceFilter />
    </>
  );
  const start = (
    <StartByPost route="alarms" event={EXAMPLE}>
      No alarm has come lately. This sends a real one, to the receivers that its route names:
    </StartByPost>
  );
  return (
    <Page title="Alarms">
      <Loaded query={summary}>{(summary) => <Summary of={summary} />}</Loaded>
      <Panel title="Alarms, undelivered first" tools={tools}>
        <Loaded query={list}>
          {(page) => (
            <>
              <Listing
                rows={page.alarms}
                rowKey={({ alarmId }) => alarmId}
                empty={Object.values(filter).some(Boolean) ? noMatch(page) : start}
                columns={[
                  [
                    "Message",
                    (row) => <Name of={row.messageId} to={href("alarms", row.alarmId)} />,
                    "lead",
                  ],
                  ["State", (row) => <Status of={row.state} />],
                  ["Signal", (row) => <Name of={row.signalCode} />],
                  ["Sender", (row) => <Name of={row.senderId} />],
                  [
                    "Priority",
                    ({ priority }) => (priority === "urgent" ? <b>urgent</b> : priority),
                  ],
                  ["Delivery", delivery, "prose"],
                  ["Came", (row) => <Ago at={row.receivedAt} />, "figure"],
                ]}
              />
              <CursorPager of={page} />
            </>
          )}
        </Loaded>
      </Panel>
    </Page>
  );
}

function Summary({ of: summary }: { of: AlarmSummary }) {
  const receivers = Object.entries(summary.receivers).map(([name, rest]) => ({ name, ...rest }));
  return (
    <>
      <Figures
        of={{
          Undelivered: count(summary.waiting),
          Escalated: count(summary.escalated),
          "Oldest undelivered": span(summary.waiting > 0 ? summary.oldestAgeMs : null),
          "Mean delivery, 1 min": span(summary.deliveryMs),
        }}
      />
      <Panel title="Receivers">
        <LongListing
          rows={receivers}
          size={8}
          rowKey={({ name }) => name}
          empty="The config file has no [[alarms.receiver]], so no alarm can be delivered."
          columns={[
            ["Receiver", (row) => <Name of={row.name} />, "lead"],
            ["Status", (row) => <Status of={row.status} />],
            ["Last error", (row) => row.error, "prose"],
            ["Under way", (row) => count(row.open), "figure"],
            ["Delivered", (row) => count(row.succeeded), "figure"],
            ["Failed", (row) => count(row.failed), "figure"],
            ["Latency", (row) => span(row.latencyMs), "figure"],
          ]}
        />
      </Panel>
    </>
  );
}
