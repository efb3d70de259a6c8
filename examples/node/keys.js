// A call's keys and partition, by the rules of docs/reference/keys.md.

import { murmur2 } from '@platformatic/kafka'
import { isLosslessNumber, parse } from 'lossless-json' // JSON.parse rounds long integers

const DATE = String.raw`(?<date>\d{4}-\d\d-\d\d)`
const TIME = String.raw`(?<clock>(?:[01]\d|2[0-3]):[0-5]\d)(?::(?<second>[0-5]\d)(?:\.(?<fraction>\d+))?)?(?<zone>Z|[+-](?:[01]\d|2[0-3]):?[0-5]\d)?`
const SHAPES = { date: DATE, time: TIME, 'date-time': `${DATE}[T ]${TIME}` }

/** The worker would refuse this call, with this code. */
export class Refusal extends Error {
  constructor (code, message) {
    super(`${code}: ${message}`)
    this.code = code
  }
}

const invalid = message => new Refusal('invalid_arguments', message)

/** Java's choice. This client's default partitioner makes another. */
export function partitionOf (key, partitions) {
  return (murmur2(Buffer.from(key)) & 0x7fffffff) % partitions
}

/** Each once. The first one chooses the partition. */
export function keysOf (templates, schema, args, principal) {
  const keys = new Set()
  for (const template of templates) {
    for (const each of expand(template, schema, args)) {
      keys.add(keyOf(each, schema, args, principal))
      if (keys.size > 64) throw invalid('the call has too many keys')
    }
  }
  return [...keys]
}

/** A template for each item of its lists: {ids.*} gives {ids.#0}, {ids.#1} and so on. */
function * expand (template, schema, args) {
  const list = /\{([^{}*]*)\.\*/.exec(template)?.[1]
  if (list === undefined) return yield template
  const items = parsed(find(list, schema, args).value)
  if (!Array.isArray(items) || !items.length) throw invalid(`${list} must be a list with items`)
  for (const n of items.keys()) {
    yield * expand(template.split(`{${list}.*`).join(`{${list}.#${n}`), schema, args)
  }
}

function keyOf (template, schema, args, principal) {
  const key = template.replace(/\{([^{}]*)\}/g, (_, field) => {
    if (field.startsWith('principal.')) {
      const value = principal?.[field.slice('principal.'.length)]
      if (!value) throw new Refusal('forbidden', `the call has no ${field}`)
      return value
    }
    const { value, shapes } = find(field, schema, args)
    const text = render(value, shapes)
    if (text === undefined) throw invalid(`${field} does not fit its schema`)
    return text
  }).replaceAll('\0', '\\u0000')
  if (!key.isWellFormed()) throw invalid('the key has half of a surrogate pair')
  if (Buffer.byteLength(key) > 1024) throw invalid('the key is too long')
  return key
}

/** A field's value, and the schemas that it may have. */
function find (field, schema, args) {
  let [value, shapes] = [args, alternatives(schema, schema)]
  for (const step of field.split('.')) {
    const [isItem, name] = [step.startsWith('#'), step.replace('#', '')]
    const inner = shape => isItem ? shape.prefixItems?.[name] ?? shape.items : shape.properties?.[name]
    value = parsed(value)?.[name]
    shapes = shapes.flatMap(shape => alternatives(inner(shape), schema))
  }
  return { value, shapes }
}

function parsed (value) {
  try {
    return typeof value === 'string' ? parse(value) : value
  } catch (error) {
    throw invalid(error.message)
  }
}

/** A schema, and all that it refers to or is made of. */
function alternatives (shape, root) {
  if (!shape) return []
  const parts = ['anyOf', 'oneOf', 'allOf'].flatMap(word => shape[word] ?? [])
  if (shape.$ref) parts.push(shape.$ref.split('/').slice(1).reduce((at, name) => at?.[name], root))
  return [shape, ...parts.flatMap(part => alternatives(part, root))]
}

function render (value, shapes) {
  const types = shapes.flatMap(shape => shape.type ?? (shape.enum ?? [shape.const]).map(typeOf))
  if (typeof value === 'string' && types.includes('string')) {
    const strings = shapes.filter(shape => shape.type === 'string' || shape.format)
    const spelled = strings.map(shape => respell(value, shape.format))
    const known = spelled.filter(text => text !== undefined)
    return strings.length ? known.find(text => text !== value) ?? known[0] : value
  }
  if (typeof value === 'object' && !isLosslessNumber(value)) return undefined
  const text = String(value)
  const whole = /^(-?(?:0|[1-9]\d*))(?:\.0+)?$/.exec(text)
  if (whole && types.includes('integer')) return BigInt(whole[1]).toString()
  if (/^(true|false)$/.test(text) && types.includes('boolean')) return text
}

function typeOf (value) {
  return typeof value === 'number' ? 'integer' : typeof value
}

/** The text's one spelling, or undefined if it is not in the format. */
function respell (text, format = '') {
  if (/^uuid[1-8]?$/.test(format)) {
    const parts = /^([\da-f]{8})(-?)([\da-f]{4})\2([\da-f]{4})\2([\da-f]{4})\2([\da-f]{12})$/i.exec(text)
    return parts ? [parts[1], ...parts.slice(3)].join('-').toLowerCase() : undefined
  }
  if (!Object.hasOwn(SHAPES, format)) return text
  const found = new RegExp(`^${SHAPES[format]}$`).exec(text.toUpperCase())
  if (!found) return undefined
  const { date, clock, second = '00', fraction = '', zone = '' } = found.groups
  if (date && !new Date(date).toJSON()?.startsWith(date)) return undefined
  if (format === 'date') return date
  const micros = fraction.padEnd(6, '0').slice(0, 6)
  const rest = `:${second}${Number(micros) ? `.${micros}` : ''}`
  const offset = zone.replace(/(\d\d):?(\d\d)/, '$1:$2').replace(/[+-]00:00/, 'Z')
  if (format === 'time') return clock + rest + offset
  if (!zone) return `${date}T${clock}${rest}`
  return `${new Date(`${date}T${clock}${offset}`).toJSON().slice(0, 16)}${rest}Z`
}
