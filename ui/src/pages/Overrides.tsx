// The page that lists the active overrides, which are manual commands such as a pause.

import { useApi } from "../api/queries";
import type { ActiveOverride } from "../api/types";
import { OffsetPager, useOffsetPage } from "../components/DataTable";
import { EmptyText, GettingStartedWithCurl } from "../components/Empty";
import { ChoiceFilter, choicesOf, ServiceFilter, useServiceFilter } from "../components/Filters";
import { Loaded } from "../components/Loaded";
import { Page, Panel } from "../components/Page";
import { OverrideItem, overrideKey } from "../components/Pauses";
import { useRoute } from "../route";

const COMMANDS = choicesOf("Any command", "pause resume scale throttle freeze disable-rule");

export function OverridesPage() {
  const { service, command, page } = useRoute().params;
  const params = { ...useServiceFilter(), command, ...useOffsetPage() };
  const query = useApi<{ total: number; overrides: ActiveOverride[] }>("overrides", params);
  const tools = (
    <>
      <ServiceFilter />
      <ChoiceFilter param="command" label="Command" choices={COMMANDS} />
    </>
  );
  const empty =
    service || command || page ? (
      <EmptyText>No override matches.</EmptyText>
    ) : (
      <GettingStartedWithCurl
        route="overrides"
        event={{ command: "pause", service: "orders", ttl: "30m" }}
      >
        No override is active. Send one from a service's page, or like this:
      </GettingStartedWithCurl>
    );
  return (
    <Page title="Overrides">
      <Panel title="Active, newest first" tools={tools}>
        <Loaded query={query}>
          {({ overrides, total }) => (
            <>
              {overrides.length === 0 && empty}
              <ul className="items">
                {overrides.map((one) => (
                  <OverrideItem key={overrideKey(one)} of={one} />
                ))}
              </ul>
              <OffsetPager total={total} />
            </>
          )}
        </Loaded>
      </Panel>
    </Page>
  );
}
