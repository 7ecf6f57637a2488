package transom.flink;

import java.io.IOException;
import java.util.List;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.ObjectMapper;
import org.apache.flink.table.data.GenericArrayData;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.data.StringData;
import org.apache.flink.table.types.logical.LogicalTypeRoot;

/** What bridges carry. An INTERVAL is an array here, and JSON and a BLOB stay the strings sent. */
final class Json {
  private static final ObjectMapper MAPPER = new ObjectMapper();

  private Json() {}

  /** A row as it is sent, with its values as Flink holds them. */
  record Row(long at, int step, long weight, Object[] values) {}

  /** A message on a topic that ends in {@code rows}. */
  record Rows(long oldest, long first, long until, List<Row> rows) {}

  /** A message on a topic that ends in {@code ack}. */
  record Ack(long next, long kept) {
    @Override
    public String toString() {
      return "{\"next\":" + next + ",\"kept\":" + kept + "}";
    }
  }

  static Ack readAck(byte[] payload) throws IOException {
    JsonNode ack = MAPPER.readTree(payload);
    return new Ack(integer(ack.path("next")), integer(ack.path("kept")));
  }

  static Rows readRows(byte[] payload, List<LogicalTypeRoot> types) throws IOException {
    JsonNode message = MAPPER.readTree(payload);
    JsonNode list = expect(message.path("rows"), message.path("rows").isArray(), "a list of rows");
    Row[] rows = new Row[list.size()];
    for (int i = 0; i < rows.length; i++) {
      rows[i] = row(list.get(i), types);
    }
    return new Rows(
        integer(message.path("oldest")),
        integer(message.path("first")),
        integer(message.path("until")),
        List.of(rows));
  }

  /** The stream's own columns of a row, each after a comma. */
  static String writeValues(RowData row, List<LogicalTypeRoot> types) throws IOException {
    var text = new StringBuilder();
    for (int i = 0; i < types.size(); i++) {
      text.append(',').append(written(row, Bridge.LEADING_COLUMNS + i, types.get(i)));
    }
    return text.toString();
  }

  private static Object written(RowData row, int column, LogicalTypeRoot type) throws IOException {
    if (row.isNullAt(column)) {
      return "null";
    }
    return switch (type) {
      case BOOLEAN -> row.getBoolean(column);
      case BIGINT -> row.getLong(column);
      case DOUBLE -> row.getDouble(column);
      case ARRAY -> MAPPER.writeValueAsString(row.getArray(column).toLongArray());
      default -> MAPPER.writeValueAsString(row.getString(column).toString());
    };
  }

  private static Row row(JsonNode row, List<LogicalTypeRoot> types) throws IOException {
    Object[] values = new Object[types.size()];
    expect(row, row.size() == 3 + values.length, "a row of " + values.length + " values");
    for (int i = 0; i < values.length; i++) {
      JsonNode value = row.path(3 + i);
      values[i] = value.isNull() ? null : value(value, types.get(i));
    }
    int step = integer(row.path(1)) == 0 ? 0 : 1;
    return new Row(integer(row.path(0)), step, integer(row.path(2)), values);
  }

  private static Object value(JsonNode value, LogicalTypeRoot type) throws IOException {
    return switch (type) {
      case BOOLEAN -> expect(value, value.isBoolean(), "a boolean").booleanValue();
      case BIGINT -> integer(value);
      case DOUBLE -> Functions.finite(expect(value, value.isNumber(), "a number").doubleValue());
      case ARRAY ->
          new GenericArrayData(
              new long[] {integer(value.path(0)), integer(value.path(1)), integer(value.path(2))});
      default -> StringData.fromString(expect(value, value.isTextual(), "a string").textValue());
    };
  }

  private static long integer(JsonNode value) throws IOException {
    return expect(value, value.isIntegralNumber() && value.canConvertToLong(), "an integer")
        .longValue();
  }

  private static JsonNode expect(JsonNode value, boolean holds, String what) throws IOException {
    if (!holds) {
      throw new IOException("expected " + what + ", found " + value.getNodeType());
    }
    return value;
  }
}
