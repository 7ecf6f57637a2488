package transom.flink;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.concurrent.TimeUnit.NANOSECONDS;
import static java.util.concurrent.TimeUnit.SECONDS;

import java.io.ByteArrayOutputStream;
import java.io.Serializable;
import java.util.List;
import java.util.NavigableMap;
import java.util.TreeMap;

/** The numbered rows that the receiver has yet to make durable, and which to send next. */
final class Outbox {
  private static final int MOST_ROWS_KEPT = 100_000;
  private static final int MOST_ROWS_IN_FLIGHT = 4096;
  private static final int MESSAGE_BYTES = 100_000;
  private static final long HEARTBEAT = SECONDS.toNanos(1);
  private static final long PATIENCE = SECONDS.toNanos(2);

  record Row(long at, byte[] json) implements Serializable {}

  record State(long oldest, List<Row> rows, long until) implements Serializable {
    static final State FIRST = new State(0, List.of(), Long.MIN_VALUE);
  }

  private final NavigableMap<Long, Row> rows = new TreeMap<>();

  /** The number that the next row is given, and the time that it will not be before. */
  private long end;

  private long until;

  /** What the receiver last said. After a restore, both may be beyond {@link #end}. */
  private long expected;

  private long kept;

  private long unsent;
  private long sentUntil = Long.MIN_VALUE;
  private long sentAt = System.nanoTime();
  private long advancedAt = sentAt;

  Outbox(State state) {
    end = expected = kept = unsent = state.oldest();
    until = state.until();
    state.rows().forEach(row -> rows.put(end++, row));
  }

  synchronized State state() {
    return new State(oldest(), List.copyOf(rows.values()), until);
  }

  /** Waits while it is full. That holds up the job, and so leaves new rows with the gateways. */
  synchronized void add(List<Row> more, long newUntil) throws InterruptedException {
    while (rows.size() > MOST_ROWS_KEPT) {
      wait();
    }
    more.forEach(row -> rows.put(end++, row));
    rows.headMap(kept).clear();
    until = Math.max(until, newUntil);
    notifyAll();
  }

  synchronized void acknowledge(Json.Ack ack) {
    if (ack.next() > expected) {
      advancedAt = System.nanoTime();
    }
    expected = ack.next();
    unsent = Math.max(unsent, expected);
    kept = Math.max(kept, ack.kept());
    rows.headMap(kept).clear();
    notifyAll();
  }

  /** Waits until there are rows to send, progress to tell, or a second has passed. */
  synchronized byte[] takeMessage() throws InterruptedException {
    while (true) {
      long now = System.nanoTime();
      if (unsent == expected || now - advancedAt >= PATIENCE) {
        unsent = expected;
        advancedAt = now;
      }
      long first = Math.min(Math.max(unsent, oldest()), end);
      long limit = Math.min(end, Math.max(expected, oldest()) + MOST_ROWS_IN_FLIGHT);
      if (first < limit || untilFrom(first) > sentUntil || now - sentAt >= HEARTBEAT) {
        sentAt = now;
        return message(first, limit);
      }
      NANOSECONDS.timedWait(this, sentAt + HEARTBEAT - now);
    }
  }

  private byte[] message(long first, long limit) {
    var message = new ByteArrayOutputStream();
    String head = "{\"oldest\":" + oldest() + ",\"first\":" + first + ",\"rows\":[";
    message.writeBytes(head.getBytes(UTF_8));
    long next = first;
    for (; next < limit; next++) {
      byte[] row = rows.get(next).json();
      if (next > first) {
        if (message.size() + row.length > MESSAGE_BYTES) {
          break;
        }
        message.write(',');
      }
      message.writeBytes(row);
    }
    unsent = Math.max(unsent, next);
    sentUntil = untilFrom(next);
    message.writeBytes(("],\"until\":" + sentUntil + "}").getBytes(UTF_8));
    return message.toByteArray();
  }

  private long oldest() {
    return Math.min(kept, end);
  }

  private long untilFrom(long number) {
    return number < end ? rows.get(number).at() : until;
  }
}
