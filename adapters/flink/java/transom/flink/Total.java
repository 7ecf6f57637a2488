package transom.flink;

import java.math.BigInteger;
import org.apache.flink.table.functions.AggregateFunction;

/** A sum that is rounded only at the end, and so is the same in whatever order Flink adds. */
public final class Total {
  private static final int DIGIT_BITS = 32;
  private static final int FRACTION_BITS = 52;

  /** The sum is {@code mantissa × 2^exponent}. Flink saves public fields of types that it knows. */
  public byte[] mantissa = {0};

  public int exponent;
  public long count;

  private void add(BigInteger more, int moreExponent, long moreCount) {
    int least = Math.min(exponent, moreExponent);
    BigInteger sum = new BigInteger(mantissa).shiftLeft(exponent - least);
    mantissa = sum.add(more.shiftLeft(moreExponent - least)).toByteArray();
    exponent = least;
    count += moreCount;
  }

  private void add(Long n) {
    if (n != null) {
      add(BigInteger.valueOf(n), 0, 1);
    }
  }

  private void add(Double x) {
    if (x != null) {
      int scale = x == 0 ? 0 : Math.getExponent(x) - FRACTION_BITS;
      add(BigInteger.valueOf((long) Math.scalb(x, -scale)), scale, 1);
    }
  }

  /** The float nearest to the quotient. Subnormal ones are rounded in the engine's steps. */
  private Double dividedBy(long divisor) {
    BigInteger sum = new BigInteger(mantissa);
    int place = Math.floorDiv(exponent, DIGIT_BITS) - 4;
    BigInteger dividend = sum.abs().shiftLeft(exponent - place * DIGIT_BITS);
    BigInteger[] quotient = dividend.divideAndRemainder(BigInteger.valueOf(divisor));
    // A last bit stands for whatever is cut off, so that it is not rounded as a tie.
    int cut = Math.max(0, quotient[0].bitLength() / DIGIT_BITS - 2);
    BigInteger kept = quotient[0].shiftRight(cut * DIGIT_BITS);
    boolean isExact = quotient[1].signum() == 0 && quotient[0].getLowestSetBit() >= cut * DIGIT_BITS;
    double x = sum.signum() * (isExact ? kept : kept.setBit(0)).doubleValue();
    place += cut;
    for (int step = 0; step < Math.abs(place); step++) {
      x *= place < 0 ? 0x1p-32 : 0x1p32;
    }
    return Functions.finite(x);
  }

  /** An aggregate with a total as its state. It is NULL over no values. */
  public abstract static class Of<T> extends AggregateFunction<T, Total> {
    private static final long serialVersionUID = 1;

    abstract T result(Total total);

    @Override
    public Total createAccumulator() {
      return new Total();
    }

    @Override
    public T getValue(Total total) {
      return total.count == 0 ? null : result(total);
    }

    public void merge(Total total, Iterable<Total> others) {
      for (Total other : others) {
        total.add(new BigInteger(other.mantissa), other.exponent, other.count);
      }
    }
  }

  /** NULL if the whole sum is out of range. */
  public static final class IntegerSum extends Of<Long> {
    private static final long serialVersionUID = 1;

    public void accumulate(Total total, Long n) {
      total.add(n);
    }

    @Override
    Long result(Total total) {
      BigInteger sum = new BigInteger(total.mantissa);
      return sum.bitLength() < Long.SIZE ? sum.longValue() : null;
    }
  }

  /** A float, where Flink's own is an integer. */
  public static final class IntegerMean extends Of<Double> {
    private static final long serialVersionUID = 1;

    public void accumulate(Total total, Long n) {
      total.add(n);
    }

    @Override
    Double result(Total total) {
      return new BigInteger(total.mantissa).doubleValue() / total.count;
    }
  }

  /** The float nearest to the sum. */
  public static final class FloatSum extends Of<Double> {
    private static final long serialVersionUID = 1;

    public void accumulate(Total total, Double x) {
      total.add(x);
    }

    @Override
    Double result(Total total) {
      return total.dividedBy(1);
    }
  }

  /** The float nearest to the mean. */
  public static final class FloatMean extends Of<Double> {
    private static final long serialVersionUID = 1;

    public void accumulate(Total total, Double x) {
      total.add(x);
    }

    @Override
    Double result(Total total) {
      return total.dividedBy(total.count);
    }
  }
}
