package example;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.core.JsonProcessingException;
import com.fasterxml.jackson.core.StreamReadFeature;
import com.fasterxml.jackson.databind.DeserializationFeature;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.cfg.JsonNodeFeature;
import com.fasterxml.jackson.databind.json.JsonMapper;
import java.math.BigInteger;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.apache.kafka.common.utils.Utils;

/** A call's key and partition, by the rules of docs/keys.md. */
final class Keys {
  static final JsonMapper JSON = JsonMapper.builder()
      .enable(StreamReadFeature.STRICT_DUPLICATE_DETECTION)
      .enable(DeserializationFeature.FAIL_ON_TRAILING_TOKENS)
      .enable(DeserializationFeature.USE_BIG_DECIMAL_FOR_FLOATS)
      .disable(JsonNodeFeature.STRIP_TRAILING_BIGDECIMAL_ZEROES)
      .build();

  private static final Pattern PLACEHOLDER = Pattern.compile("\\{([^{}]*)}");
  private static final Pattern WHOLE = Pattern.compile("(-?(?:0|[1-9]\\d*))(?:\\.0+)?");

  /** The worker would refuse this call, with this code. */
  static final class Refusal extends IllegalArgumentException {
    final String code;

    Refusal(String code, String message) {
      super(code + ": " + message);
      this.code = code;
    }
  }

  static int partition(String key, int partitions) {
    return Utils.toPositive(Utils.murmur2(key.getBytes(UTF_8))) % partitions;
  }

  static String key(String template, JsonNode schema, JsonNode arguments, JsonNode principal) {
    String key = PLACEHOLDER.matcher(template)
        .replaceAll(m -> Matcher.quoteReplacement(field(m.group(1), schema, arguments, principal)))
        .replace("\0", "\\u0000");
    if (!UTF_8.newEncoder().canEncode(key)) throw invalid("the key has half of a surrogate pair");
    if (key.getBytes(UTF_8).length > 1024) throw invalid("the key is too long");
    return key;
  }

  private static String field(String field, JsonNode schema, JsonNode value, JsonNode principal) {
    if (field.startsWith("principal.")) {
      String text = principal.path(field.substring("principal.".length())).textValue();
      if (text == null || text.isEmpty()) throw new Refusal("forbidden", "the call has no " + field);
      return text;
    }
    List<JsonNode> shapes = new ArrayList<>();
    collect(schema, schema, shapes);
    for (String name : field.split("\\.")) {
      value = asObject(value).path(name);
      List<JsonNode> inner = new ArrayList<>();
      shapes.forEach(shape -> collect(shape.path("properties").path(name), schema, inner));
      shapes = inner;
    }
    String text = render(value, shapes);
    if (text == null) throw invalid(field + " does not fit its schema");
    return text;
  }

  private static JsonNode asObject(JsonNode value) {
    try {
      return value.isTextual() ? JSON.readTree(value.textValue()) : value;
    } catch (JsonProcessingException error) {
      throw invalid(error.getOriginalMessage());
    }
  }

  /** Adds a schema, and all that it refers to or is made of. */
  private static void collect(JsonNode shape, JsonNode root, List<JsonNode> shapes) {
    shapes.add(shape);
    if (shape.has("$ref")) collect(root.at(shape.get("$ref").asText().substring(1)), root, shapes);
    for (String word : List.of("anyOf", "oneOf", "allOf")) {
      shape.path(word).forEach(part -> collect(part, root, shapes));
    }
  }

  private static String render(JsonNode value, List<JsonNode> shapes) {
    Set<String> types = new HashSet<>();
    for (JsonNode shape : shapes) {
      types.add(shape.path("type").asText());
      shape.path("type").forEach(type -> types.add(type.asText()));
      shape.path("enum").forEach(choice -> types.add(typeOf(choice)));
      if (shape.has("const")) types.add(typeOf(shape.get("const")));
    }
    String text = value.asText();
    if (value.isTextual() && types.contains("string")) {
      boolean plain = shapes.stream().noneMatch(shape -> shape.has("format"));
      for (JsonNode shape : shapes) {
        String format = shape.path("format").asText();
        String spelled = Formats.respell(text, format);
        if (spelled != null && !format.isEmpty()) return spelled;
        plain |= format.isEmpty() && shape.path("type").asText().equals("string");
      }
      return plain ? text : null;
    }
    Matcher whole = WHOLE.matcher(text);
    if (whole.matches() && types.contains("integer")) return new BigInteger(whole.group(1)).toString();
    return text.matches("true|false") && types.contains("boolean") ? text : null;
  }

  private static String typeOf(JsonNode value) {
    return value.isTextual() ? "string" : value.isBoolean() ? "boolean" : "integer";
  }

  private static Refusal invalid(String message) {
    return new Refusal("invalid_arguments", message);
  }
}
