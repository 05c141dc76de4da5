// The budgets of dependencies. A budget is one rate for all queues that use the dependency and for
// its retries, and each of those callers has a share of it.

import type { Overview } from "../api/types";
import { href } from "../route";
import { PagedTable } from "./DataTable";
import { Panel } from "./Page";
import { ShareBar } from "./ShareBar";
import { Name } from "./Text";

type Budget = NonNullable<Overview["budgets"]>[number];

const MAX_SHARES = 8;
const digits = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const perSecond = (rate?: number | null) => (rate == null ? "–" : `${digits.format(rate)}/s`);

export function Budgets({ of = [] }: { of?: Budget[] }) {
  return of.map(({ dependency, rate, used, reason, shares }) => (
    <Panel key={dependency} title={`Budget of ${dependency}`}>
      <p className="dim">
        {rate == null ? "No limit" : perSecond(rate)}
        {used != null && `, with ${perSecond(used)} in use`}: {reason}.
      </p>
      <PagedTable
        rows={shares}
        size={MAX_SHARES}
        rowKey={({ service, queue }) => JSON.stringify([service, queue])}
        columns={[
          [
            "Caller",
            ({ service, queue }) =>
              service ? (
                <Name of={`${service}/${queue}`} to={href("services", service)} />
              ) : (
                "retries"
              ),
            "lead",
          ],
          [
            "Share",
            (share) => (
              <>
                {perSecond(share.rate)}
                {rate != null && <ShareBar of={(share.rate ?? 0) / rate} />}
              </>
            ),
            "figure",
          ],
          ["In use", (share) => perSecond(share.used), "figure"],
          ["Demand", (share) => perSecond(share.demand), "figure"],
          ["Note", (share) => share.note, "prose"],
        ]}
      />
    </Panel>
  ));
}
