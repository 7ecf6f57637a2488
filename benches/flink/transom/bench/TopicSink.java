package transom.bench;

import java.io.IOException;
import java.util.List;
import org.apache.flink.api.common.serialization.SerializationSchema;
import org.apache.flink.api.connector.sink2.Sink;
import org.apache.flink.api.connector.sink2.SinkWriter;
import org.apache.flink.api.connector.sink2.WriterInitContext;
import org.apache.flink.table.connector.ChangelogMode;
import org.apache.flink.table.connector.format.EncodingFormat;
import org.apache.flink.table.connector.sink.DynamicTableSink;
import org.apache.flink.table.connector.sink.SinkV2Provider;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.types.DataType;
import transom.flink.MqttClient;

/** Each row leaves at once, since a sink cannot tell whether another is about to follow. */
record TopicSink(String topic, EncodingFormat<SerializationSchema<RowData>> format, DataType type)
    implements DynamicTableSink {

  @Override
  public ChangelogMode getChangelogMode(ChangelogMode requested) {
    return ChangelogMode.insertOnly();
  }

  @Override
  public SinkRuntimeProvider getSinkRuntimeProvider(Context context) {
    return SinkV2Provider.of(new Publisher(topic, format.createRuntimeEncoder(context, type)));
  }

  @Override
  public DynamicTableSink copy() {
    return this;
  }

  @Override
  public String asSummaryString() {
    return topic;
  }

  private record Publisher(String topic, SerializationSchema<RowData> encoder)
      implements Sink<RowData> {
    @Override
    public SinkWriter<RowData> createWriter(WriterInitContext context) throws IOException {
      try {
        encoder.open(context.asSerializationSchemaInitializationContext());
      } catch (Exception unusable) {
        throw new IOException(unusable);
      }
      var client = new MqttClient(TopicFactory.BROKER, List.of(), (from, payload) -> {});
      return new SinkWriter<>() {
        @Override
        public void write(RowData row, SinkWriter.Context unused) {
          client.publish(topic, encoder.serialize(row));
          client.flush();
        }

        @Override
        public void flush(boolean isLast) {}

        @Override
        public void close() {
          client.close();
        }
      };
    }
  }
}
