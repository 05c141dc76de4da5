// Lists the pages in the order of the navigation, which also gives each its number key.

import type { ComponentType } from "react";
import type { Overview } from "../api/types";
import { AlarmPage } from "../pages/Alarm";
import { AlarmsPage } from "../pages/Alarms";
import { DecisionsPage } from "../pages/Decisions";
import { GroupPage } from "../pages/Group";
import { GroupsPage } from "../pages/Groups";
import { LetterPage } from "../pages/Letter";
import { LettersPage } from "../pages/Letters";
import { LimitsPage } from "../pages/Limits";
import { MetricPage } from "../pages/Metric";
import { MetricsPage } from "../pages/Metrics";
import { OverridesPage } from "../pages/Overrides";
import { OverviewPage } from "../pages/Overview";
import { RejectedPage } from "../pages/Rejected";
import { RulesPage } from "../pages/Rules";
import { ServicePage } from "../pages/Service";
import { TimelinePage } from "../pages/Timeline";

export interface PageEntry {
  path: string;
  label: string;
  /** The page for `#/PATH`. */
  List: ComponentType;
  /** The page for `#/PATH/NAME`. */
  One?: ComponentType<{ name: string }>;
  /** Whether the page is closed to a token that is limited to some services. */
  isFleetWide?: boolean;
  /** Returns the count and the colour of the badge beside the page's link. */
  badge?: (overview: Overview) => [number, string];
}

/** The page for `#/timeline/SERVICE`, which a service's page links to and the navigation does not. */
export const TIMELINE: PageEntry = {
  path: "timeline",
  label: "Timeline",
  List: OverviewPage,
  One: TimelinePage,
};

export const PAGES: PageEntry[] = [
  {
    path: "services",
    label: "Overview",
    List: OverviewPage,
    One: ServicePage,
    badge: ({ counts }) => [counts.critical + counts.warning, counts.critical ? "red" : "orange"],
  },
  { path: "groups", label: "Consumer groups", List: GroupsPage, One: GroupPage },
  {
    path: "metrics",
    label: "Business metrics",
    List: MetricsPage,
    One: MetricPage,
    isFleetWide: true,
  },
  {
    path: "letters",
    label: "Dead letters",
    List: LettersPage,
    One: LetterPage,
    badge: ({ letters }) => [letters?.parked ?? 0, "orange"],
  },
  {
    path: "alarms",
    label: "Alarms",
    List: AlarmsPage,
    One: AlarmPage,
    isFleetWide: true,
    badge: ({ alarms }) => [alarms?.escalated ?? 0, "red"],
  },
  {
    path: "rules",
    label: "Rules",
    List: RulesPage,
    badge: ({ counts }) => [counts.firingRules, "orange"],
  },
  {
    path: "overrides",
    label: "Overrides",
    List: OverridesPage,
    badge: ({ overridesTotal }) => [overridesTotal, "blue"],
  },
  { path: "decisions", label: "Decisions", List: DecisionsPage },
  { path: "rejected", label: "Rejected", List: RejectedPage },
  {
    path: "limits",
    label: "Limits",
    List: LimitsPage,
    badge: ({ limits }) => [limits?.length ?? 0, "orange"],
  },
];
