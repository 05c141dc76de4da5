// The table of schedules, which the page of all rules and a service's page share.

import type { Schedule } from "../api/types";
import { OverrideButton } from "../overrides/OverrideButton";
import { type Column, PagedTable } from "./DataTable";
import { Panel } from "./Page";
import { Status } from "./Status";
import { Name, RelativeTime } from "./Text";

// A schedule is switched off and on with the same commands as a rule.
const columns = (service?: string): Column<Schedule>[] => [
  ["Schedule", ({ name }) => <Name of={name} />, "lead"],
  [
    "State",
    ({ state, dryRun }) => (
      <>
        <Status of={state} /> {dryRun && <Status of="dry run" />}
      </>
    ),
  ],
  [
    "Does",
    ({ does, timing, current, next }) => (
      <>
        <bdi>{does}</bdi>
        <div>
          <code>{timing}</code>
        </div>
        {current && (
          <div className="dim">
            This window closes <RelativeTime at={current.end} />
          </div>
        )}
        {next && (
          <div className="dim">
            The next opens <RelativeTime at={next.start} />
          </div>
        )}
      </>
    ),
    "prose",
  ],
  [
    "Actions",
    ({ name, state }) => (
      <OverrideButton
        override={{
          command: state === "disabled" ? "enable-rule" : "disable-rule",
          rule: name,
          service,
        }}
      />
    ),
    "actions",
  ],
];

/** Lists schedules, if there are any. With `service`, the buttons act on that service alone. */
export function Schedules({ of = [], service }: { of?: Schedule[]; service?: string }) {
  if (of.length === 0) return null;
  return (
    <Panel title="Schedules">
      <PagedTable rows={of} rowKey={({ name }) => name} columns={columns(service)} />
    </Panel>
  );
}
