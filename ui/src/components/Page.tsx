// The layout of a page: its title, its panels, and lists of labelled values.

import { Paper, Title } from "@mantine/core";
import { useDocumentTitle } from "@mantine/hooks";
import { type ReactNode, useId } from "react";

interface PageProps {
  title: string;
  badges?: ReactNode;
  about?: ReactNode;
  actions?: ReactNode;
  children: ReactNode;
}

export function Page({ title, badges, about, actions, children }: PageProps) {
  useDocumentTitle(`${title} · Weir`);
  return (
    <div className="stack">
      <div className="spread">
        <div>
          <div className="row">
            <Title size="h3">
              <bdi>{title}</bdi>
            </Title>
            {badges}
          </div>
          {about && <div className="dim">{about}</div>}
        </div>
        <div className="row">{actions}</div>
      </div>
      {children}
    </div>
  );
}

interface PanelProps {
  title: string;
  /** Filters, links or buttons. */
  tools?: ReactNode;
  children: ReactNode;
}

export function Panel({ title, tools, children }: PanelProps) {
  const id = useId();
  return (
    <Paper component="section" className="panel" withBorder aria-labelledby={id}>
      <div className="spread">
        <Title order={2} size="h6" id={id}>
          {title}
        </Title>
        {tools && <div className="row">{tools}</div>}
      </div>
      {children}
    </Paper>
  );
}

/** Shows a row of numbers, each under its label. */
export function Stats({ of }: { of: Record<string, ReactNode> }) {
  return (
    <Paper component="dl" className="stats" withBorder>
      <Terms of={of} />
    </Paper>
  );
}

/** Shows labelled values, leaving out those that are missing. */
export function Fields({ of }: { of: Record<string, ReactNode> }) {
  return (
    <dl className="fields">
      <Terms of={of} />
    </dl>
  );
}

function Terms({ of }: { of: Record<string, ReactNode> }) {
  const given = Object.entries(of).filter(([, value]) => value != null && value !== false);
  return given.map(([term, value]) => (
    <div key={term}>
      <dt>{term}</dt>
      <dd>{value}</dd>
    </div>
  ));
}
