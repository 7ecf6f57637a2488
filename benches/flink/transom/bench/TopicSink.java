package transom.bench;

import java.util.List;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.serialization.SerializationSchema;
import org.apache.flink.streaming.api.functions.sink.legacy.RichSinkFunction;
import org.apache.flink.table.connector.ChangelogMode;
import org.apache.flink.table.connector.format.EncodingFormat;
import org.apache.flink.table.connector.sink.DynamicTableSink;
import org.apache.flink.table.connector.sink.legacy.SinkFunctionProvider;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.types.DataType;
import transom.flink.MqttClient;

/**
 * Each row leaves at once, since a sink cannot tell whether another is about to follow. Only the
 * older sink interface is chained to {@link TopicSource}, with no buffer between them.
 */
@SuppressWarnings("deprecation")
record TopicSink(String topic, EncodingFormat<SerializationSchema<RowData>> format, DataType type)
    implements DynamicTableSink {

  @Override
  public ChangelogMode getChangelogMode(ChangelogMode requested) {
    return ChangelogMode.insertOnly();
  }

  @Override
  public SinkRuntimeProvider getSinkRuntimeProvider(Context context) {
    return SinkFunctionProvider.of(
        new Publisher(topic, format.createRuntimeEncoder(context, type)));
  }

  @Override
  public DynamicTableSink copy() {
    return this;
  }

  @Override
  public String asSummaryString() {
    return topic;
  }

  private static final class Publisher extends RichSinkFunction<RowData> {
    private static final long serialVersionUID = 1;

    private final String topic;
    private final SerializationSchema<RowData> encoder;
    private transient MqttClient client;

    Publisher(String topic, SerializationSchema<RowData> encoder) {
      this.topic = topic;
      this.encoder = encoder;
    }

    @Override
    public void open(OpenContext unused) throws Exception {
      encoder.open(null);
      client = new MqttClient(TopicFactory.BROKER, List.of(), (from, payload) -> {});
    }

    @Override
    public void invoke(RowData row, Context unused) {
      client.publish(topic, encoder.serialize(row));
      client.flush();
    }

    @Override
    public void close() {
      client.close();
    }
  }
}
