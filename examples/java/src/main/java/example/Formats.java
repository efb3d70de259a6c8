package example;

import java.time.DateTimeException;
import java.time.LocalDate;
import java.time.LocalDateTime;
import java.time.LocalTime;
import java.time.ZoneOffset;
import java.util.Locale;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** The one spelling that a UUID, a date or a time has in a key. */
final class Formats {
  private static final String DATE = "(?<date>\\d{4}-\\d\\d-\\d\\d)";
  private static final String TIME = "(?<clock>\\d\\d:\\d\\d(?::\\d\\d(?:\\.\\d{1,6})?)?)"
      + "(?:(?<=\\.\\d{6})\\d+)?(?<zone>Z|[+-]\\d\\d:?\\d\\d)?";
  private static final Pattern UUID =
      Pattern.compile("(\\p{XDigit}{8})(-?)" + "(\\p{XDigit}{4})\\2".repeat(3) + "(\\p{XDigit}{12})");

  /** Gives null if the text is not in the format. */
  static String respell(String text, String format) {
    if (format.matches("uuid[1-8]?")) {
      Matcher uuid = UUID.matcher(text.toLowerCase(Locale.ROOT));
      return uuid.matches() ? uuid.replaceFirst("$1-$3-$4-$5-$6") : null;
    }
    String shape = switch (format) {
      case "date" -> DATE;
      case "time" -> TIME;
      case "date-time" -> DATE + "[T ]" + TIME;
      default -> null;
    };
    if (shape == null) return text;
    Matcher found = Pattern.compile(shape).matcher(text.toUpperCase(Locale.ROOT));
    try {
      return found.matches() ? moment(found, format) : null;
    } catch (DateTimeException error) {
      return null;
    }
  }

  private static String moment(Matcher found, String format) {
    if (format.equals("date")) return LocalDate.parse(found.group("date")).toString();
    LocalTime time = LocalTime.parse(found.group("clock"));
    ZoneOffset zone = found.group("zone") == null ? null : ZoneOffset.of(found.group("zone"));
    if (format.equals("time")) return clock(time) + (zone == null ? "" : zone.getId());
    LocalDateTime at = LocalDate.parse(found.group("date")).atTime(time);
    if (zone != null) at = at.minusSeconds(zone.getTotalSeconds());
    return at.toLocalDate() + "T" + clock(at.toLocalTime()) + (zone == null ? "" : "Z");
  }

  private static String clock(LocalTime time) {
    String fraction = time.getNano() == 0 ? "" : ".%2$06d";
    return String.format(Locale.ROOT, "%1$tT" + fraction, time, time.getNano() / 1000);
  }
}
