package transom.bench;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.List;
import java.util.concurrent.Semaphore;
import org.apache.flink.api.common.serialization.DeserializationSchema;
import org.apache.flink.legacy.table.connector.source.SourceFunctionProvider;
import org.apache.flink.streaming.api.functions.source.legacy.SourceFunction;
import org.apache.flink.table.connector.ChangelogMode;
import org.apache.flink.table.connector.format.DecodingFormat;
import org.apache.flink.table.connector.source.DynamicTableSource;
import org.apache.flink.table.connector.source.ScanTableSource;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.types.DataType;
import transom.flink.MqttClient;

/** The older source interface runs the job on the socket's own thread, which is cheapest. */
@SuppressWarnings("deprecation")
record TopicSource(
    String topic, DecodingFormat<DeserializationSchema<RowData>> format, DataType type)
    implements ScanTableSource {

  @Override
  public ChangelogMode getChangelogMode() {
    return ChangelogMode.insertOnly();
  }

  @Override
  public ScanRuntimeProvider getScanRuntimeProvider(ScanContext context) {
    var reader = new Reader(topic, format.createRuntimeDecoder(context, type), new Semaphore(0));
    return SourceFunctionProvider.of(reader, false);
  }

  @Override
  public DynamicTableSource copy() {
    return this;
  }

  @Override
  public String asSummaryString() {
    return topic;
  }

  private record Reader(String topic, DeserializationSchema<RowData> decoder, Semaphore cancelled)
      implements SourceFunction<RowData> {
    @Override
    public void run(SourceContext<RowData> output) throws Exception {
      decoder.open(null);
      var client =
          new MqttClient(TopicFactory.BROKER, List.of(topic), (from, json) -> emit(json, output));
      cancelled.acquireUninterruptibly();
      client.close();
    }

    private void emit(byte[] payload, SourceContext<RowData> output) {
      try {
        RowData row = decoder.deserialize(payload);
        synchronized (output.getCheckpointLock()) {
          output.collect(row);
        }
      } catch (IOException unreadable) {
        throw new UncheckedIOException(unreadable);
      }
    }

    @Override
    public void cancel() {
      cancelled.release();
    }
  }
}
