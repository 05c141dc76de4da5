package weir.spring.wire;

/** Finds the exception at the bottom of a chain, which says the most in a one-line message. */
public final class Causes {
  /** A chain can be a cycle. */
  private static final int MAX_DEPTH = 100;

  private Causes() {}

  /** Returns the innermost cause, or the exception itself if it has none. */
  public static Throwable root(Throwable fault) {
    Throwable root = fault;
    for (int depth = 0; depth < MAX_DEPTH && root.getCause() != null; depth++) {
      root = root.getCause();
    }
    return root;
  }
}
