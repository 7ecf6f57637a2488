package transom.flink;

/** Transom counts nanoseconds, and Flink milliseconds. */
final class Time {
  private static final long NANOS_PER_MILLI = 1_000_000;

  private Time() {}

  static long millis(long nanos) {
    return Math.floorDiv(nanos, NANOS_PER_MILLI);
  }

  /** Times out of range become the first or the last. */
  static long nanos(long millis) {
    try {
      return Math.multiplyExact(millis, NANOS_PER_MILLI);
    } catch (ArithmeticException overflow) {
      return millis < 0 ? Long.MIN_VALUE : Long.MAX_VALUE;
    }
  }
}
