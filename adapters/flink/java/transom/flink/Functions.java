package transom.flink;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.Map.entry;

import java.io.Serializable;
import java.net.URLDecoder;
import java.time.LocalDateTime;
import java.time.ZoneOffset;
import java.util.Arrays;
import java.util.Map;
import java.util.function.DoubleBinaryOperator;
import java.util.function.LongBinaryOperator;
import org.apache.flink.table.annotation.DataTypeHint;
import org.apache.flink.table.annotation.FunctionHint;
import org.apache.flink.table.functions.ScalarFunction;
import org.apache.flink.table.functions.TableFunction;
import org.apache.flink.table.functions.UserDefinedFunction;
import org.apache.flink.types.Row;

/** What scripts call where Flink's own functions would differ from Transom's. */
public final class Functions {
  static final Map<String, UserDefinedFunction> ALL =
      Map.ofEntries(
          entry("int_add", new OnIntegers(Math::addExact)),
          entry("int_subtract", new OnIntegers(Math::subtractExact)),
          entry("int_multiply", new OnIntegers(Math::multiplyExact)),
          entry("int_divide", new OnIntegers((a, b) -> b == -1 ? Math.negateExact(a) : a / b)),
          entry("int_remainder", new OnIntegers((a, b) -> a % b)),
          entry("int_abs", new IntegerAbs()),
          entry("int_sum", new Total.IntegerSum()),
          entry("int_avg", new Total.IntegerMean()),
          entry("float_add", new OnFloats((a, b) -> a + b)),
          entry("float_subtract", new OnFloats((a, b) -> a - b)),
          entry("float_multiply", new OnFloats((a, b) -> a * b)),
          entry("float_divide", new OnFloats((a, b) -> a / b)),
          entry("float_remainder", new OnFloats((a, b) -> a % b)),
          entry("float_to_int", new Rounded()),
          entry("float_sum", new Total.FloatSum()),
          entry("float_avg", new Total.FloatMean()),
          entry("text", new Text()),
          entry("text_compare", new TextCompare()),
          entry("holds", new Holds()),
          entry("nanos", new Nanos()),
          entry("sort_key", new SortKey()),
          entry("changes", new Changes()));

  private Functions() {}

  /** NULL for NaN and the infinities, and zero for negative zero. */
  static Double finite(double x) {
    return Double.isFinite(x) ? x + 0.0 : null;
  }

  private interface IntegerOperator extends LongBinaryOperator, Serializable {}

  private interface FloatOperator extends DoubleBinaryOperator, Serializable {}

  /** Arithmetic in which overflow and division by zero give NULL. */
  public static final class OnIntegers extends ScalarFunction {
    private static final long serialVersionUID = 1;
    private final IntegerOperator operator;

    OnIntegers(IntegerOperator operator) {
      this.operator = operator;
    }

    public Long eval(Long a, Long b) {
      try {
        return a == null || b == null ? null : operator.applyAsLong(a, b);
      } catch (ArithmeticException fault) {
        return null;
      }
    }
  }

  /** Arithmetic whose results are finite or NULL. */
  public static final class OnFloats extends ScalarFunction {
    private static final long serialVersionUID = 1;
    private final FloatOperator operator;

    OnFloats(FloatOperator operator) {
      this.operator = operator;
    }

    public Double eval(Double a, Double b) {
      return a == null || b == null ? null : finite(operator.applyAsDouble(a, b));
    }
  }

  /** NULL for the one integer that has no opposite. */
  public static final class IntegerAbs extends ScalarFunction {
    private static final long serialVersionUID = 1;

    public Long eval(Long n) {
      return n == null || n == Long.MIN_VALUE ? null : Math.abs(n);
    }
  }

  /** The nearest integer, halves away from zero, if it is in range. */
  public static final class Rounded extends ScalarFunction {
    private static final long serialVersionUID = 1;

    public Long eval(Double x) {
      if (x == null || x < -0x1p63 || x >= 0x1p63) {
        return null;
      }
      long whole = x.longValue();
      return Math.abs(x - whole) < 0.5 ? whole : whole + (long) Math.signum(x);
    }
  }

  /** A function that Flink's planner must leave as it is written. */
  public abstract static class Opaque extends ScalarFunction {
    private static final long serialVersionUID = 1;

    @Override
    public boolean supportsConstantFolding() {
      return false;
    }
  }

  /** Percent-encoded text. Flink would pad a literal, and paste it into the code it generates. */
  public static final class Text extends Opaque {
    private static final long serialVersionUID = 1;

    public String eval(String encoded) {
      return encoded.indexOf('%') < 0 ? encoded : URLDecoder.decode(encoded, UTF_8);
    }
  }

  /** A condition. If Flink saw that it never holds, the bridges beneath it would go unread. */
  public static final class Holds extends Opaque {
    private static final long serialVersionUID = 1;

    public boolean eval(Boolean condition) {
      return Boolean.TRUE.equals(condition);
    }
  }

  /** Compares by bytes of UTF-8, where Java compares by units of UTF-16. */
  public static final class TextCompare extends ScalarFunction {
    private static final long serialVersionUID = 1;

    public Integer eval(String a, String b) {
      return a == null || b == null
          ? null
          : Arrays.compareUnsigned(a.getBytes(UTF_8), b.getBytes(UTF_8));
    }
  }

  /** One of Flink's times as one of ours. */
  public static final class Nanos extends ScalarFunction {
    private static final long serialVersionUID = 1;

    public Long eval(@DataTypeHint("TIMESTAMP(3)") LocalDateTime time) {
      return Time.nanos(time.toInstant(ZoneOffset.UTC).toEpochMilli());
    }
  }

  /** A row's entry into a table and its departure. The sink nets them. */
  @FunctionHint(output = @DataTypeHint("ROW<change_nanos BIGINT, change_step INT, change INT>"))
  public static final class Changes extends TableFunction<Row> {
    private static final long serialVersionUID = 1;

    public void eval(Long enters, Integer step, Long leaves) {
      collect(Row.of(enters, step, 1));
      collect(Row.of(leaves, 1, -1));
    }
  }
}
