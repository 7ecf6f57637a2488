package transom.flink;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.io.Serializable;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.NavigableMap;
import java.util.TreeMap;
import java.util.concurrent.CompletableFuture;
import org.apache.flink.api.common.eventtime.Watermark;
import org.apache.flink.api.connector.source.ReaderOutput;
import org.apache.flink.api.connector.source.SourceReader;
import org.apache.flink.api.connector.source.SourceSplit;
import org.apache.flink.core.io.InputStatus;
import org.apache.flink.runtime.execution.SuppressRestartsException;
import org.apache.flink.table.data.GenericRowData;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.data.TimestampData;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Takes each sender's rows once and in order, and lets it forget those that a checkpoint holds. */
final class BridgeReader implements SourceReader<RowData, BridgeReader.Position> {
  private static final Logger LOG = LoggerFactory.getLogger(BridgeReader.class);

  /** While one sender is silent the others' rows pile up. Past this, they wait on their disks. */
  private static final int MOST_ROWS_AHEAD = 100_000;

  /** How far the sender with this index has been read. */
  record Position(int index, long next, long until) implements SourceSplit, Serializable {
    @Override
    public String splitId() {
      return "" + index;
    }
  }

  private static final class Sender {
    final int index;
    final Fragments fragments = new Fragments();
    long next;
    long kept;
    long until = Long.MIN_VALUE;

    Sender(int index) {
      this.index = index;
    }
  }

  private final Bridge bridge;
  private final Map<String, Sender> byTopic = new LinkedHashMap<>();
  private final List<Sender> senders;
  private final NavigableMap<Long, List<Position>> checkpoints = new TreeMap<>();
  private final Inbox inbox = new Inbox();
  private MqttClient client;
  private long leastUntil = Long.MIN_VALUE;
  private long rowsSinceProgress;

  BridgeReader(Bridge bridge) {
    this.bridge = bridge;
    for (String peer : bridge.peers()) {
      byTopic.put(bridge.topicFrom(peer, "rows"), new Sender(byTopic.size()));
    }
    senders = List.copyOf(byTopic.values());
  }

  @Override
  public void addSplits(List<Position> restored) {
    for (Position position : restored) {
      Sender sender = senders.get(position.index());
      sender.next = position.next();
      sender.kept = position.next();
      sender.until = position.until();
    }
  }

  @Override
  public void start() {
    client = new MqttClient(bridge.broker(), List.of(bridge.topicFrom("+", "rows")), inbox::offer);
  }

  @Override
  public CompletableFuture<Void> isAvailable() {
    return inbox.whenAny();
  }

  @Override
  public InputStatus pollNext(ReaderOutput<RowData> output) {
    Inbox.Message message = inbox.poll();
    if (message == null) {
      return InputStatus.NOTHING_AVAILABLE;
    }
    Sender sender = byTopic.get(message.topic());
    if (sender != null) {
      try {
        byte[] whole = sender.fragments.add(message.payload(), ack -> reply(sender, ack));
        if (whole != null) {
          receive(sender, Json.readRows(whole, bridge.types()), output);
        }
      } catch (IOException unreadable) {
        LOG.warn("ignored a message on {}: {}", message.topic(), unreadable.getMessage());
      }
    }
    return InputStatus.MORE_AVAILABLE;
  }

  private void receive(Sender sender, Json.Rows message, ReaderOutput<RowData> output) {
    if (message.oldest() > sender.next) {
      String lost = "`%s` no longer has rows %d to %d of %s";
      String peer = bridge.peers().get(sender.index);
      throw new SuppressRestartsException(
          new IOException(lost.formatted(peer, sender.next, message.oldest() - 1, bridge)));
    }
    boolean isGap = message.first() > sender.next;
    boolean mustWait = rowsSinceProgress > MOST_ROWS_AHEAD && sender.until > leastUntil;
    if (!isGap && !mustWait) {
      long number = message.first();
      for (Json.Row row : message.rows()) {
        if (number++ == sender.next) {
          emit(sender, row, output);
        }
      }
      sender.until = Math.max(sender.until, message.until());
      advanceWatermark(output);
    }
    // A sender that has missed a receipt would keep those rows until it had more to send.
    if (isGap || !message.rows().isEmpty() || message.oldest() < sender.kept) {
      acknowledge(sender);
    }
  }

  private void emit(Sender sender, Json.Row row, ReaderOutput<RowData> output) {
    long at = Math.max(row.at(), sender.until);
    var data = new GenericRowData(Bridge.LEADING_COLUMNS + row.values().length);
    data.setField(0, at);
    data.setField(1, row.step());
    data.setField(2, SortKey.of(sender.index, sender.next++));
    data.setField(3, TimestampData.fromEpochMillis(Time.millis(at)));
    for (int i = 0; i < row.values().length; i++) {
      data.setField(Bridge.LEADING_COLUMNS + i, row.values()[i]);
    }
    for (long copy = 0; copy < row.weight(); copy++) {
      output.collect(data, Time.millis(at));
    }
    rowsSinceProgress++;
  }

  private void advanceWatermark(ReaderOutput<RowData> output) {
    long least = senders.stream().mapToLong(sender -> sender.until).min().orElseThrow();
    if (least > leastUntil) {
      leastUntil = least;
      rowsSinceProgress = 0;
      output.emitWatermark(new Watermark(Time.millis(least) - 1));
    }
  }

  private void acknowledge(Sender sender) {
    reply(sender, new Json.Ack(sender.next, sender.kept).toString().getBytes(UTF_8));
  }

  private void reply(Sender sender, byte[] ack) {
    client.publish(bridge.topicTo(bridge.peers().get(sender.index), "ack"), ack);
    client.flush();
  }

  @Override
  public List<Position> snapshotState(long checkpoint) {
    var positions = senders.stream().map(s -> new Position(s.index, s.next, s.until)).toList();
    checkpoints.put(checkpoint, positions);
    return positions;
  }

  @Override
  public void notifyCheckpointComplete(long checkpoint) {
    for (Position position : checkpoints.getOrDefault(checkpoint, List.of())) {
      Sender sender = senders.get(position.index());
      if (position.next() > sender.kept) {
        sender.kept = position.next();
        acknowledge(sender);
      }
    }
    checkpoints.headMap(checkpoint, true).clear();
  }

  @Override
  public void notifyCheckpointAborted(long checkpoint) {
    checkpoints.remove(checkpoint);
  }

  @Override
  public void notifyNoMoreSplits() {}

  @Override
  public void close() {
    if (client != null) {
      client.close();
    }
  }
}
