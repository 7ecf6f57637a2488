package transom.flink;

import static java.util.Map.entry;

import java.util.Map;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.table.api.EnvironmentSettings;
import org.apache.flink.table.api.TableEnvironment;

/** Runs the SQL script that is its one argument. A statement ends with a line's last semicolon. */
public final class Runner {
  /** What the results depend on, whatever the cluster's own defaults are. */
  private static final Map<String, String> SETTINGS =
      Map.ofEntries(
          entry("table.local-time-zone", "UTC"),
          entry("table.exec.mini-batch.enabled", "false"),
          entry("table.exec.source.idle-timeout", "0"),
          // A bridge has one reader, however often the query names it.
          entry("table.optimizer.reuse-source-enabled", "true"),
          entry("table.optimizer.reuse-sub-plan-enabled", "true"),
          entry("execution.checkpointing.mode", "EXACTLY_ONCE"),
          // After a restore from an unaligned one, a watermark could pass rows that were under way.
          entry("execution.checkpointing.unaligned.enabled", "false"),
          // Checkpoints stall while a receiver is away, which is no reason to restart.
          entry("execution.checkpointing.tolerable-failed-checkpoints", "" + Integer.MAX_VALUE),
          entry("restart-strategy.type", "fixed-delay"),
          entry("restart-strategy.fixed-delay.attempts", "" + Integer.MAX_VALUE),
          entry("restart-strategy.fixed-delay.delay", "2 s"));

  private Runner() {}

  public static void main(String[] arguments) {
    if (arguments.length != 1) {
      throw new IllegalArgumentException("expected one argument, the SQL script");
    }
    var settings = EnvironmentSettings.newInstance().inStreamingMode();
    var tables =
        TableEnvironment.create(
            settings.withConfiguration(Configuration.fromMap(SETTINGS)).build());
    Functions.ALL.forEach(tables::createTemporarySystemFunction);
    for (String statement : arguments[0].split("(?m);$")) {
      if (!statement.isBlank()) {
        tables.executeSql(statement);
      }
    }
  }
}
