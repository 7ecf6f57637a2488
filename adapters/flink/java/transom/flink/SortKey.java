package transom.flink;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.ByteArrayOutputStream;
import java.nio.ByteBuffer;
import org.apache.flink.table.annotation.DataTypeHint;
import org.apache.flink.table.annotation.InputGroup;
import org.apache.flink.table.functions.ScalarFunction;

/** Bytes that sort as Transom sorts rows: column by column, with NULL last. */
public final class SortKey extends ScalarFunction {
  private static final long serialVersionUID = 1;

  public byte[] eval(@DataTypeHint(inputGroup = InputGroup.ANY) Object... values) {
    return of(values);
  }

  static byte[] of(Object... values) {
    var key = new ByteArrayOutputStream();
    for (Object value : values) {
      key.write(value == null ? 1 : 0);
      if (value instanceof Boolean truth) {
        key.write(truth ? 1 : 0);
      } else if (value instanceof Double x) {
        long bits = Double.doubleToLongBits(x);
        writeInteger(key, bits < 0 ? bits ^ Long.MAX_VALUE : bits);
      } else if (value instanceof Number n) {
        writeInteger(key, n.longValue());
      } else if (value instanceof String text) {
        writeBytes(key, text.getBytes(UTF_8));
      } else if (value != null) {
        writeBytes(key, (byte[]) value);
      }
    }
    return key.toByteArray();
  }

  private static void writeInteger(ByteArrayOutputStream key, long n) {
    key.writeBytes(ByteBuffer.allocate(Long.BYTES).putLong(n ^ Long.MIN_VALUE).array());
  }

  /** Each byte follows a 1 and the end is a 0, so that a prefix sorts first. */
  private static void writeBytes(ByteArrayOutputStream key, byte[] bytes) {
    byte[] marked = new byte[2 * bytes.length + 1];
    for (int i = 0; i < bytes.length; i++) {
      marked[2 * i] = 1;
      marked[2 * i + 1] = bytes[i];
    }
    key.writeBytes(marked);
  }
}
