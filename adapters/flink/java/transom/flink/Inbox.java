package transom.flink;

import java.util.ArrayDeque;
import java.util.Queue;
import java.util.concurrent.CompletableFuture;

/** Messages on their way from the client's thread to Flink's. */
final class Inbox {
  private static final int MOST_BYTES = 16 << 20;

  record Message(String topic, byte[] payload) {}

  private final Queue<Message> messages = new ArrayDeque<>();
  private long bytes;
  private CompletableFuture<Void> any = new CompletableFuture<>();

  /** Drops what does not fit, since its sender will repeat it. */
  synchronized void offer(String topic, byte[] payload) {
    if (bytes < MOST_BYTES) {
      bytes += payload.length;
      messages.add(new Message(topic, payload));
      any.complete(null);
    }
  }

  /** The oldest message, or null. */
  synchronized Message poll() {
    Message message = messages.poll();
    if (message != null) {
      bytes -= message.payload().length;
    } else if (any.isDone()) {
      any = new CompletableFuture<>();
    }
    return message;
  }

  synchronized CompletableFuture<Void> whenAny() {
    return any;
  }
}
