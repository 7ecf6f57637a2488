package transom.flink;

import java.io.Serializable;
import java.util.List;
import org.apache.flink.table.types.logical.LogicalTypeRoot;

/**
 * Flink's end of one bridge.
 *
 * @param peers the senders of an input, or the one receiver of an output
 * @param types those of the stream's own columns
 */
record Bridge(
    String broker,
    String deployment,
    String node,
    int number,
    List<String> peers,
    List<LogicalTypeRoot> types)
    implements Serializable {

  /** How many columns of the table come before the stream's own. */
  static final int LEADING_COLUMNS = 4;

  String topicFrom(String peer, String kind) {
    return topic(node, peer, kind);
  }

  String topicTo(String peer, String kind) {
    return topic(peer, node, kind);
  }

  private String topic(String to, String from, String kind) {
    return String.join("/", "transom/bridges", deployment, to, "" + number, from, kind);
  }

  /** Leaves out the broker, whose URL may hold a password. */
  @Override
  public String toString() {
    return "bridge " + number + " of " + deployment;
  }
}
