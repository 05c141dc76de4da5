import { Progress } from "@mantine/core";

/** A small bar beside a figure, from 0 to 1. */
export function Share({ of }: { of: number }) {
  return <Progress className="share" value={Math.min(of, 1) * 100} aria-hidden />;
}
