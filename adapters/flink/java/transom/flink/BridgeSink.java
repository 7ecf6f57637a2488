package transom.flink;

import java.util.Collection;
import java.util.List;
import org.apache.flink.api.connector.sink2.Sink;
import org.apache.flink.api.connector.sink2.StatefulSinkWriter;
import org.apache.flink.api.connector.sink2.SupportsWriterState;
import org.apache.flink.api.connector.sink2.WriterInitContext;
import org.apache.flink.core.io.SimpleVersionedSerializer;
import org.apache.flink.table.data.RowData;
import transom.flink.BridgeWriter.State;

/** A bridge as a sink. It has one writer, since its rows have one order. */
record BridgeSink(Bridge bridge, long lagMillis)
    implements Sink<RowData>, SupportsWriterState<RowData, State> {

  @Override
  public StatefulSinkWriter<RowData, State> createWriter(WriterInitContext context) {
    return restoreWriter(context, List.of());
  }

  @Override
  public StatefulSinkWriter<RowData, State> restoreWriter(
      WriterInitContext context, Collection<State> saved) {
    return new BridgeWriter(bridge, lagMillis, saved.stream().findAny().orElse(State.FIRST));
  }

  @Override
  public SimpleVersionedSerializer<State> getWriterStateSerializer() {
    return new Saved<>(State.class);
  }
}
