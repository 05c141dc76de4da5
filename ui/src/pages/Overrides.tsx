import { useApi } from "../api/queries";
import type { Standing } from "../api/types";
import { Nothing, StartByPost } from "../parts/Empty";
import { anyOf, ChoiceFilter, ServiceFilter, useServiceFilter } from "../parts/Filters";
import { StandingOverride, standingKey } from "../parts/Holds";
import { SlicePager, useSlice } from "../parts/Listing";
import { Loaded } from "../parts/Loaded";
import { Page, Panel } from "../parts/Page";
import { useRoute } from "../route";

const COMMANDS = anyOf("Any command", "pause resume scale freeze disable-rule");

export function OverridesPage() {
  const { service, command, page } = useRoute().params;
  const params = { ...useServiceFilter(), command, ...useSlice() };
  const query = useApi<{ total: number; overrides: Standing[] }>("overrides", params);
  const tools = (
    <>
      <ServiceFilter />
      <ChoiceFilter param="command" label="Command" choices={COMMANDS} />
    </>
  );
  const empty =
    service || command || page ? (
      <Nothing>No override matches.</Nothing>
    ) : (
      <StartByPost route="overrides" event={{ command: "pause", service: "orders", ttl: "30m" }}>
        No override stands. Give one on a service's page, or like this:
      </StartByPost>
    );
  return (
    <Page title="Overrides">
      <Panel title="Standing, newest first" tools={tools}>
        <Loaded query={query}>
          {({ overrides, total }) => (
            <>
              {overrides.length === 0 && empty}
              <ul className="items">
                {overrides.map((one) => (
                  <StandingOverride key={standingKey(one)} of={one} />
                ))}
              </ul>
              <SlicePager total={total} />
            </>
          )}
        </Loaded>
      </Panel>
    </Page>
  );
}
