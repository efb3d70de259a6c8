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
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Set;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.apache.kafka.common.utils.Utils;

/** A call's keys and partition, by the rules of docs/reference/keys.md. */
final class Keys {
  static final JsonMapper JSON = JsonMapper.builder()
      .enable(StreamReadFeature.STRICT_DUPLICATE_DETECTION)
      .enable(DeserializationFeature.FAIL_ON_TRAILING_TOKENS)
      .enable(DeserializationFeature.USE_BIG_DECIMAL_FOR_FLOATS)
      .disable(JsonNodeFeature.STRIP_TRAILING_BIGDECIMAL_ZEROES)
      .build();

  private static final Pattern PLACEHOLDER = Pattern.compile("\\{([^{}]*)}");
  private static final Pattern LIST = Pattern.compile("\\{([^{}*]*)\\.\\*");
  private static final Pattern WHOLE = Pattern.compile("(-?(?:0|[1-9]\\d*))(?:\\.0+)?");

  /** The worker would refuse this call, with this code. */
  static final class Refusal extends IllegalArgumentException {
    final String code;

    Refusal(String code, String message) {
      super(code + ": " + message);
      this.code = code;
    }
  }

  /** A field's value, and the schemas that it may have. */
  private record Found(JsonNode value, List<JsonNode> shapes) {}

  static int partition(String key, int partitions) {
    return Utils.toPositive(Utils.murmur2(key.getBytes(UTF_8))) % partitions;
  }

  /** Each once. The first one chooses the partition. */
  static List<String> keys(List<String> templates, JsonNode schema, JsonNode arguments, JsonNode principal) {
    Set<String> keys = new LinkedHashSet<>();
    for (String template : templates) {
      for (String each : expand(template, schema, arguments)) {
        keys.add(key(each, schema, arguments, principal));
        if (keys.size() > 64) throw invalid("the call has too many keys");
      }
    }
    return List.copyOf(keys);
  }

  /** The texts in a field such as `keys`, which may be left out where `key` says it all. */
  static List<String> all(JsonNode node, String field) {
    List<String> texts = new ArrayList<>();
    node.path(field + "s").forEach(each -> texts.add(each.asText()));
    return texts.isEmpty() && node.hasNonNull(field) ? List.of(node.get(field).asText()) : texts;
  }

  /** A template for each item of its lists: {ids.*} gives {ids.#0}, {ids.#1} and so on. */
  private static List<String> expand(String template, JsonNode schema, JsonNode arguments) {
    Matcher list = LIST.matcher(template);
    if (!list.find()) return List.of(template);
    JsonNode items = parsed(find(list.group(1), schema, arguments).value());
    if (!items.isArray() || items.isEmpty()) throw invalid(list.group(1) + " must be a list with items");
    List<String> templates = new ArrayList<>();
    for (int n = 0; n < items.size(); n++) {
      String each = template.replace(list.group(), "{" + list.group(1) + ".#" + n);
      templates.addAll(expand(each, schema, arguments));
    }
    return templates;
  }

  private static String key(String template, JsonNode schema, JsonNode arguments, JsonNode principal) {
    String key = PLACEHOLDER.matcher(template)
        .replaceAll(m -> Matcher.quoteReplacement(field(m.group(1), schema, arguments, principal)))
        .replace("\0", "\\u0000");
    if (!UTF_8.newEncoder().canEncode(key)) throw invalid("the key has half of a surrogate pair");
    if (key.getBytes(UTF_8).length > 1024) throw invalid("the key is too long");
    return key;
  }

  private static String field(String field, JsonNode schema, JsonNode arguments, JsonNode principal) {
    if (field.startsWith("principal.")) {
      String text = principal.path(field.substring("principal.".length())).textValue();
      if (text == null || text.isEmpty()) throw new Refusal("forbidden", "the call has no " + field);
      return text;
    }
    Found found = find(field, schema, arguments);
    String text = render(found.value(), found.shapes());
    if (text == null) throw invalid(field + " does not fit its schema");
    return text;
  }

  private static Found find(String field, JsonNode schema, JsonNode value) {
    List<JsonNode> shapes = new ArrayList<>();
    collect(schema, schema, shapes);
    for (String name : field.split("\\.")) {
      int item = name.startsWith("#") ? Integer.parseInt(name.substring(1)) : -1;
      value = item < 0 ? parsed(value).path(name) : parsed(value).path(item);
      List<JsonNode> inner = new ArrayList<>();
      for (JsonNode shape : shapes) {
        if (item < 0) collect(shape.path("properties").path(name), schema, inner);
        else if (shape.path("prefixItems").has(item)) collect(shape.get("prefixItems").get(item), schema, inner);
        else collect(shape.path("items"), schema, inner);
      }
      shapes = inner;
    }
    return new Found(value, shapes);
  }

  private static JsonNode parsed(JsonNode value) {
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
