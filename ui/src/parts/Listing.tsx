// Tables, and their pages. Where a table has no room, each of its rows becomes a card.

import { Button, Table } from "@mantine/core";
import { useElementSize, useMergedRef } from "@mantine/hooks";
import { type MouseEvent, type ReactNode, useLayoutEffect, useRef, useState } from "react";
import type { Paged } from "../api/types";
import { refine, refined, useRoute } from "../route";
import { count } from "../words/figures";
import { Nothing } from "./Empty";

export const PAGE_ROWS = 50;
const COLUMN_WIDTH = 98;
const NARROWEST_TABLE = 560;

/** `lead` names the row, `prose` wraps, `figure` is aligned right, and `actions` has buttons. */
type Kind = "lead" | "prose" | "figure" | "actions";
export type Column<T> = [title: string, cell: (row: T) => ReactNode, kind?: Kind];

interface Props<T> {
  rows: T[];
  rowKey: (row: T) => string | number;
  columns: Column<T>[];
  empty?: ReactNode;
}

export function Listing<T>({ rows, rowKey, columns, empty }: Props<T>) {
  const { ref: sized, width } = useElementSize<HTMLDivElement>();
  const place = useRef<HTMLDivElement>(null);
  const ref = useMergedRef(sized, place);
  const [needed, setNeeded] = useState(Math.max(NARROWEST_TABLE, columns.length * COLUMN_WIDTH));
  const hasRoom = (width || innerWidth) >= needed;
  // Long cells can widen a table past its place, which would push its buttons out of sight.
  useLayoutEffect(() => {
    const { scrollWidth = 0, clientWidth = 0 } = place.current ?? {};
    if (hasRoom && width > 0 && scrollWidth > clientWidth + 1) setNeeded(scrollWidth);
  });
  if (rows.length === 0) return typeof empty === "string" ? <Nothing>{empty}</Nothing> : empty;
  return (
    <div ref={ref} className={`listing ${hasRoom ? "as-table" : "as-cards"}`}>
      <Table highlightOnHover horizontalSpacing="sm">
        <Table.Thead>
          <Table.Tr>
            {columns.map(([title, , kind]) => (
              <Table.Th key={title} data-kind={kind} aria-label={title}>
                {kind !== "actions" && title}
              </Table.Th>
            ))}
          </Table.Tr>
        </Table.Thead>
        <Table.Tbody>
          {rows.map((row) => (
            <Table.Tr key={rowKey(row)}>
              {columns.map(([title, cell, kind]) => (
                <Table.Td key={title} data-kind={kind} data-title={title}>
                  {cell(row)}
                </Table.Td>
              ))}
            </Table.Tr>
          ))}
        </Table.Tbody>
      </Table>
    </div>
  );
}

/** For rows that come all at once, and may be thousands. */
export function LongListing<T>({ rows, size = 16, ...rest }: Props<T> & { size?: number }) {
  const [chosen, turn] = useState(1);
  const page = Math.min(chosen, Math.ceil(rows.length / size) || 1);
  return (
    <>
      <Listing rows={rows.slice((page - 1) * size, page * size)} {...rest} />
      <Pager {...{ page, size, turn }} total={rows.length} />
    </>
  );
}

/** Another page is read from its first row. */
function showTop({ currentTarget }: MouseEvent<HTMLElement>): void {
  const panel = currentTarget.closest(".panel");
  const header = document.querySelector("header")?.offsetHeight ?? 0;
  const above = (panel?.getBoundingClientRect().top ?? 0) - header;
  if (above < 0) scrollBy(0, above);
}

function Turn(props: { label: string; isDisabled: boolean; turn: () => void }) {
  const onClick = (event: MouseEvent<HTMLElement>) => {
    showTop(event);
    props.turn();
  };
  return (
    <Button variant="default" disabled={props.isDisabled} onClick={onClick}>
      {props.label}
    </Button>
  );
}

function Pager(props: { page: number; size: number; total: number; turn: (page: number) => void }) {
  const { page, size, total, turn } = props;
  const last = Math.ceil(total / size) || 1;
  if (page === 1 && last === 1) return null;
  const rows = `${count((page - 1) * size + 1)}–${count(Math.min(page * size, total))}`;
  return (
    <div className="pager">
      <span className="dim">
        {page > last ? "None" : rows} of {count(total)}
      </span>
      <Turn label="Previous" isDisabled={page === 1} turn={() => turn(Math.min(page - 1, last))} />
      <Turn label="Next" isDisabled={page >= last} turn={() => turn(page + 1)} />
    </div>
  );
}

/** The rows that the address asks for. */
export function useSlice(): { offset: number; limit: number } {
  const page = Math.max(1, Number.parseInt(useRoute().params.page ?? "", 10) || 1);
  return { offset: (page - 1) * PAGE_ROWS, limit: PAGE_ROWS };
}

export function SlicePager({ total }: { total: number }) {
  const page = useSlice().offset / PAGE_ROWS + 1;
  const turn = (to: number) => refine({ page: to > 1 ? to : undefined });
  return <Pager {...{ page, total, turn }} size={PAGE_ROWS} />;
}

export function CursorPager({ of: { next, complete } }: { of: Paged }) {
  // A cursor leads only forward, so the address also keeps those of the pages before this one.
  const { cursor, earlier } = useRoute().params;
  const trail = earlier?.split(".") ?? [];
  const link = (label: string, cursor?: string, before: string[] = []) => (
    <Button
      variant="default"
      component="a"
      href={refined({ cursor, earlier: before.join(".") })}
      onClick={showTop}
    >
      {label}
    </Button>
  );
  const isCut = complete === false && !next;
  if (!cursor && !next && !isCut) return null;
  return (
    <div className="pager">
      {isCut && <span className="dim">Kafka has older ones than Weir reads for this page.</span>}
      {cursor && link("First")}
      {cursor && link("Previous", trail.at(-1), trail.slice(0, -1))}
      {next && link("Next", next, cursor && cursor !== next ? [...trail, cursor] : trail)}
    </div>
  );
}

/** What an empty page of a filtered list says. Weir may have stopped reading before the end. */
export function noMatch({ next }: Paged): string {
  return next ? "None so far, and there are more to look through." : "None matches.";
}
