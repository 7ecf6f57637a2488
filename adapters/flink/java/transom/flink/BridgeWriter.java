package transom.flink;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.io.Serializable;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Comparator;
import java.util.List;
import java.util.TreeMap;
import org.apache.flink.api.common.eventtime.Watermark;
import org.apache.flink.api.connector.sink2.StatefulSinkWriter;
import org.apache.flink.table.data.RowData;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Holds rows until their instant is complete, and then nets, sorts and numbers them. So a row's
 * number follows from the inputs alone, and is the same again after a restore.
 */
final class BridgeWriter implements StatefulSinkWriter<RowData, BridgeWriter.State> {
  private static final Logger LOG = LoggerFactory.getLogger(BridgeWriter.class);

  /** No gateway takes a message of over 16 MiB. */
  private static final int LARGEST_ROW = 15 << 20;

  record Held(long at, int step, byte[] place, String values)
      implements Comparable<Held>, Serializable {
    private static final Comparator<Held> ORDER =
        Comparator.comparingLong(Held::at)
            .thenComparingInt(Held::step)
            .thenComparing(Held::place, Arrays::compareUnsigned)
            .thenComparing(Held::values);

    @Override
    public int compareTo(Held other) {
      return ORDER.compare(this, other);
    }
  }

  record State(TreeMap<Held, Long> weights, Outbox.State outbox) implements Serializable {
    static final State FIRST = new State(new TreeMap<>(), Outbox.State.FIRST);
  }

  private final Bridge bridge;
  private final long lagMillis;
  private final TreeMap<Held, Long> weights;
  private final Outbox outbox;
  private final MqttClient client;
  private final Thread sender = new Thread(this::send, "transom-bridge");

  BridgeWriter(Bridge bridge, long lagMillis, State state) {
    this.bridge = bridge;
    this.lagMillis = lagMillis;
    weights = new TreeMap<>(state.weights());
    outbox = new Outbox(state.outbox());
    var acks = List.of(bridge.topicFrom(bridge.peers().get(0), "ack"));
    client = new MqttClient(bridge.broker(), acks, this::acknowledged);
    sender.setDaemon(true);
    sender.start();
  }

  @Override
  public void write(RowData row, Context context) throws IOException {
    String values = Json.writeValues(row, bridge.types());
    var held = new Held(row.getLong(0), row.getInt(1), row.getBinary(2), values);
    weights.merge(held, (long) row.getInt(3), Long::sum);
  }

  @Override
  public void writeWatermark(Watermark watermark) throws InterruptedException {
    long complete = Math.min(watermark.getTimestamp(), Time.millis(Long.MAX_VALUE)) + lagMillis;
    long until = Time.nanos(complete + 1);
    var due = new ArrayList<Outbox.Row>();
    while (!weights.isEmpty() && weights.firstKey().at() < until) {
      var first = weights.pollFirstEntry();
      Held row = first.getKey();
      if (first.getValue() > 0) {
        String json = "[" + row.at() + "," + row.step() + "," + first.getValue() + row.values();
        byte[] bytes = (json + "]").getBytes(UTF_8);
        if (bytes.length > LARGEST_ROW) {
          LOG.warn("left out a row of {} bytes, which is too large for {}", bytes.length, bridge);
          // The gateway reports an empty row, and goes on.
          bytes = "[]".getBytes(UTF_8);
        }
        due.add(new Outbox.Row(row.at(), bytes));
      }
    }
    outbox.add(due, until);
  }

  private void send() {
    String topic = bridge.topicTo(bridge.peers().get(0), "rows");
    try {
      while (true) {
        client.publish(topic, outbox.takeMessage());
        client.flush();
      }
    } catch (InterruptedException closed) {
      Thread.currentThread().interrupt();
    }
  }

  private void acknowledged(String topic, byte[] payload) {
    try {
      outbox.acknowledge(Json.readAck(payload));
    } catch (IOException unreadable) {
      LOG.warn("ignored a message on {}: {}", topic, unreadable.getMessage());
    }
  }

  @Override
  public List<State> snapshotState(long checkpoint) {
    return List.of(new State(new TreeMap<>(weights), outbox.state()));
  }

  @Override
  public void flush(boolean isLast) {}

  @Override
  public void close() {
    sender.interrupt();
    client.close();
  }
}
