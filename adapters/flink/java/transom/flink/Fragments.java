package transom.flink;

import static java.nio.charset.StandardCharsets.US_ASCII;

import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.util.function.Consumer;
import java.util.regex.Pattern;

/** Puts together the large messages that a gateway sends in fragments. */
final class Fragments {
  private static final Pattern HEAD = Pattern.compile("(\\d+) (\\d{1,18}) (\\d{1,18})\n");
  private static final int LONGEST_HEAD = 64;

  private String id = "";
  private ByteArrayOutputStream bytes = new ByteArrayOutputStream();

  /** The whole message that a payload is or completes. If there is none yet, it is acknowledged. */
  byte[] add(byte[] payload, Consumer<byte[]> acknowledge) throws IOException {
    if (payload.length == 0 || !Character.isDigit(payload[0])) {
      return payload;
    }
    var head =
        HEAD.matcher(new String(payload, 0, Math.min(payload.length, LONGEST_HEAD), US_ASCII));
    if (!head.lookingAt()) {
      throw new IOException("a fragment does not start with its id, offset and size");
    }
    long offset = Long.parseLong(head.group(2));
    if (offset == 0 && !id.equals(head.group(1))) {
      id = head.group(1);
      bytes.reset();
    }
    boolean isCurrent = id.equals(head.group(1));
    if (isCurrent && offset == bytes.size()) {
      bytes.write(payload, head.end(), payload.length - head.end());
      if (bytes.size() >= Long.parseLong(head.group(3))) {
        byte[] whole = bytes.toByteArray();
        bytes = new ByteArrayOutputStream();
        return whole;
      }
    }
    acknowledge.accept((head.group(1) + " " + (isCurrent ? bytes.size() : 0)).getBytes(US_ASCII));
    return null;
  }
}
