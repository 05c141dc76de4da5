// The frame around every page: navigation, search, and whether the data is live.

import {
  Alert,
  Badge,
  Burger,
  Button,
  NavLink,
  useComputedColorScheme,
  useMantineColorScheme,
} from "@mantine/core";
import { type HotkeyItem, useHotkeys } from "@mantine/hooks";
import { spotlight } from "@mantine/spotlight";
import { Component, type ReactNode, useEffect, useRef, useState } from "react";
import { useLive } from "../api/live";
import { Page } from "../components/Page";
import { Status } from "../components/Status";
import { compact } from "../format/values";
import { Notices } from "../overrides/OverrideProvider";
import { href, useRoute } from "../route";
import { PAGES, type PageEntry, TIMELINE } from "./pages";
import { Search } from "./Search";
import { signOut, useCaller } from "./Session";

/** Returns the key that opens a page. As on the keyboard, 0 follows 9. */
const numberKey = (index: number) => String((index + 1) % 10);

export function Shell() {
  const { page, name, params } = useRoute();
  // An entry's `List` is the page for `#/PATH`, and its `One` is the page for `#/PATH/NAME`.
  const entry = [...PAGES, TIMELINE].find(({ path }) => path === (page || "services"));
  const [isMenuOpen, setMenuOpen] = useState(false);
  const main = useRef<HTMLElement>(null);
  // `view` identifies what is on the screen. It has the service, since a dead letter's id is unique
  // only within its service.
  const view = JSON.stringify([page, name, name && params.service]);

  // biome-ignore lint/correctness/useExhaustiveDependencies: the effect must run for each new view
  useEffect(() => {
    setMenuOpen(false);
    scrollTo(0, 0);
    main.current?.focus({ preventScroll: true });
  }, [view]);
  // A number key opens its page, unless a dialog is open.
  useHotkeys(
    PAGES.map(
      ({ path }, index): HotkeyItem => [
        numberKey(index),
        () => document.querySelector("[role=dialog]") ?? location.assign(href(path)),
      ],
    ),
  );

  return (
    <div className="shell">
      <header>
        <div className="bar">
          <Burger
            className="burger"
            size="sm"
            aria-label="Menu"
            opened={isMenuOpen}
            onClick={() => setMenuOpen(!isMenuOpen)}
          />
          <a className="brand" href="#/">
            <img src="assets/icon.svg" alt="" width={26} height={26} />
            Weir
          </a>
          <Liveness />
          <Button variant="default" ml="auto" onClick={spotlight.open}>
            Search
            <kbd className="key dim" aria-hidden>
              /
            </kbd>
          </Button>
          <SchemeSwitch />
        </div>
        <StaleBanner />
      </header>
      <div className="side">
        <Navigation current={entry} isOpen={isMenuOpen} close={() => setMenuOpen(false)} />
        <Notices />
      </div>
      <main ref={main} tabIndex={-1}>
        <ErrorBoundary key={view}>
          {!entry ? (
            <Page title="No such page">
              <a href="#/">Go to the overview</a>
            </Page>
          ) : name && entry.One ? (
            <entry.One name={name} />
          ) : (
            <entry.List />
          )}
        </ErrorBoundary>
      </main>
      <Search />
    </div>
  );
}

function Navigation(props: { current?: PageEntry; isOpen: boolean; close: () => void }) {
  const { overview } = useLive();
  // `tokens` says whether Weir requires a token.
  const { name, role, tokens, services } = useCaller();
  return (
    <nav data-open={props.isOpen}>
      {PAGES.map((entry, index) => {
        if (services && entry.isFleetWide) return null;
        const [total = 0, color] = (overview && entry.badge?.(overview)) ?? [];
        return (
          <NavLink
            key={entry.path}
            href={href(entry.path)}
            label={entry.label}
            onClick={props.close}
            aria-current={entry === props.current ? "page" : undefined}
            aria-keyshortcuts={numberKey(index)}
            leftSection={
              <kbd className="key dim" aria-hidden>
                {numberKey(index)}
              </kbd>
            }
            rightSection={
              total > 0 && (
                <Badge variant="light" color={color}>
                  {compact(total)}
                </Badge>
              )
            }
          />
        );
      })}
      <footer className="dim">
        {tokens && (
          <>
            <span>
              Signed in as <bdi>{name}</bdi> ({role}).
              {services && ` Limited to ${services.join(", ")}.`}
              {role !== "operator" && " Sending overrides needs an operator's token."}
            </span>
            <Button variant="default" onClick={signOut}>
              Sign out
            </Button>
          </>
        )}
        <a href="assets/licenses.txt">Licences</a>
      </footer>
    </nav>
  );
}

function Liveness() {
  const { overview, stale } = useLive();
  return <Status of={stale ? "stale" : overview ? "live" : "connecting"} />;
}

function StaleBanner() {
  const { stale } = useLive();
  return (
    stale && (
      <div className="stale" role="alert">
        <b>This data is stale.</b> {stale}
      </div>
    )
  );
}

function SchemeSwitch() {
  // Mantine suppresses transitions with a <style> element, which the Content-Security-Policy
  // forbids.
  const { toggleColorScheme } = useMantineColorScheme({ keepTransitions: true });
  const isDark = useComputedColorScheme() === "dark";
  return (
    <Button variant="default" onClick={toggleColorScheme}>
      {isDark ? "Light" : "Dark"}
    </Button>
  );
}

/**
 * Contains a page's crash, so that the navigation and the notices of sent overrides keep working.
 */
class ErrorBoundary extends Component<{ children: ReactNode }, { error?: Error }> {
  state: { error?: Error } = {};

  static getDerivedStateFromError(error: Error) {
    return { error };
  }

  render() {
    const { error } = this.state;
    if (!error) return this.props.children;
    return (
      <Alert color="red" title="This page cannot be shown">
        {error.message}. If Weir was upgraded, load the console again.
      </Alert>
    );
  }
}
